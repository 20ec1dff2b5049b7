package task

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

// discardable reports whether a claim can be deleted with its order intact. The order goes on the
// PersistentVolume, and counts only once the ledger knows that to be its own.
func discardable(v cluster.Volume) bool {
	if terminating(v) {
		return false
	}
	return unbound(v) || (v.PV != nil && (v.Reservation == nil || v.Reservation.PV == v.PV.UID))
}

func (d *decider) discard(in *instance, v cluster.Volume, cause berth.ReleaseCause) {
	if discardable(v) {
		in.do(deleteClaim{v, cause})
	}
}

// clearOrders takes back what a crash left between an order and its delete, so that a later,
// accidental delete still goes to the trash. A volume that has a pod is not abandoned either.
func (d *decider) clearOrders(in *instance, v cluster.Volume) {
	if abandoned(v) {
		in.do(annotate{v.Claim, map[string]string{berth.AnnotationAbandonedBy: ""}})
	}
	if !terminating(v) && v.PV != nil && v.PV.Annotations[berth.AnnotationReleaseOrder] != "" {
		in.do(withdrawOrder{v.PV})
	}
}

// scaleDown stops an instance beyond replicas. whenScaled applies only to one that this task ran:
// claims that an earlier task or policy retained stay retained.
func (d *decider) scaleDown(in *instance) {
	if in.pod == nil && len(in.elders) == 0 {
		owed := slices.DeleteFunc(d.inUse(in), func(v cluster.Volume) bool {
			return terminating(v) || in.before.State == "" || (!unplaced(v) && d.spec.Retention.WhenScaled != berth.Delete)
		})
		for _, v := range owed {
			d.discard(in, v, berth.CauseWhenScaled)
		}
		if in.is("", "", ""); len(owed) > 0 {
			in.is(berth.InstanceStopping, berth.ReasonStopping, "its claims are being deleted")
		}
		return
	}
	// An earlier task's pod is stopped off the record, or its claims would pass for this one's.
	if in.before.State != "" {
		in.is(berth.InstanceStopping, berth.ReasonStopping, "it is beyond replicas; waiting for its pod to stop")
	}
	higher := slices.ContainsFunc(d.instances, func(o *instance) bool { return o.Index > in.Index && o.pod != nil })
	if in.pod != nil && (!higher || d.spec.PodManagementPolicy != berth.OrderedReady) {
		d.stop(in, in.pod)
	}
}

// dropSpent deletes the superseded claims that were marked for it when they were replaced, and
// retires those that a restored claim has overtaken.
func (d *decider) dropSpent(in *instance) {
	for _, v := range in.spent {
		if cause := v.Claim.Annotations[berth.AnnotationReleaseOrder]; cause != "" {
			d.discard(in, v, berth.ReleaseCause(cause))
		}
	}
	for _, v := range in.outrun {
		// Should the restore fail and its claim be deleted, this one is the instance's again.
		if bound(in.live[v.Claim.Labels[berth.LabelVolume]]) {
			d.supersede(in, v, in.Incarnation, berth.CauseClaimDeleted)
		}
	}
}

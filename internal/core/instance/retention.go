package instance

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

func replicas(t *berth.StatefulTask) int32 { return ptr.Deref(t.Spec.Replicas, 1) }

// finish applies the retention policy to an instance that has ended for good. An ended pod stays for
// its logs, unless it would hold claims that are to go.
func (d *decider) finish(in *instance) {
	why, policy := d.endOf(in)
	going := in.has(terminating)
	for _, v := range in.used {
		if d.discard(in, v, why) != keep {
			going, d.releasing = true, true
		} else if policy.Releases() && !terminating(v) {
			d.noteRetained(in)
		}
	}
	if pod := in.pod; pod != nil {
		in.dropFinalizer(pod)
		noneLeft := policy.Releases() && len(in.used) == 0
		if pod.DeletionTimestamp == nil && (going || noneLeft || !claims.Ended(pod) || !in.wanted) {
			in.do(plan.DeletePod{Pod: pod})
		}
	}
}

// endOf gives the reason and the policy for a finished instance's claims.
func (d *decider) endOf(in *instance) (reason, berth.RetentionPolicy) {
	if in.State == berth.InstanceFailed {
		return instanceFailed, d.spec.Retention.WhenFailed
	}
	return instanceSucceeded, d.spec.Retention.WhenSucceeded
}

// noteRetained says why a policy that releases claims has left some behind.
func (d *decider) noteRetained(in *instance) {
	note := "claims that this task did not make are retained"
	if in.Unwitnessed {
		note = "its claims are retained, since its kubelet did not see it end and a shutdown may have cut it short"
	} else if failedWhileStopped(d.Task, &in.InstanceStatus) {
		note = "its claims are retained for as long as it is listed under stopped"
	}
	if !strings.Contains(in.Message, note) {
		in.Message = strings.TrimPrefix(in.Message+"; "+note, "; ")
	}
}

// scaleDown stops an instance that is retired or beyond replicas. whenScaled applies only to one that has a status:
// claims that an earlier policy retained stay retained.
func (d *decider) scaleDown(in *instance) {
	if in.pod == nil && len(in.earlierPods) == 0 {
		d.leave(in)
		return
	}
	// An earlier task's pod is stopped off the record.
	if in.before.State != "" {
		in.set(berth.InstanceStopping, berth.ReasonStopping, "it is no longer an instance; waiting for its pod to stop")
	}
	// Hooks have already put their instances in order.
	inTurn := in.retired() || in.Index >= d.turns.lastLeaving
	if in.pod != nil && (inTurn || d.spec.PodManagementPolicy != berth.OrderedReady) {
		d.stop(in, in.pod)
	}
}

// leave sees to the claims of an instance whose pod has gone, and then drops its status.
func (d *decider) leave(in *instance) {
	going := false
	for _, v := range in.used {
		going = d.discard(in, v, scaledDown) != keep || going
	}
	if going {
		in.set(berth.InstanceStopping, berth.ReasonStopping, "its claims are being deleted")
	} else if !d.markRetired(in) {
		in.set("", "", "")
	}
}

// dropSuperseded deletes the claims that were marked for it when they were replaced, and supersedes
// those that a restored claim has displaced.
func (d *decider) dropSuperseded(in *instance) {
	due := d.ordersFor(in, in.superseded, replacementPlaced, 0)
	scaledAway := !in.wanted && d.spec.Retention.WhenScaled.Releases()
	if len(due) > 0 && in.Replacing && !scaledAway && !in.State.Finished() {
		// The old data outlasts the replacement's wait for room, unless erasing it is what makes that room.
		erase := in.wanted && slices.ContainsFunc(due, Order.freesRoom) && d.needsFreedRoom(in, due)
		due = slices.DeleteFunc(due, func(o Order) bool { return !unplaced(o.volume) && (!erase || !o.freesRoom()) })
	}
	in.order(due...)
	// Should a restore fail and its claim be deleted, the displaced one is the instance's again.
	in.order(d.ordersFor(in, in.displaced, displacedByRestore, in.Incarnation)...)
}

// ordersFor brings claims to the gate, and returns the orders that it gives.
func (d *decider) ordersFor(in *instance, volumes []cluster.Volume, why reason, successor int32) (orders []Order) {
	for _, v := range volumes {
		if order, answer := d.ruleOn(in, v, why, successor); answer == giveUp {
			orders = append(orders, order)
		}
	}
	return orders
}

func (in *instance) order(orders ...Order) {
	for _, o := range orders {
		in.do(o.action())
	}
}

// clearMarks takes back what a crash left between an order and its delete, so that a later,
// accidental delete still goes to the trash. It also drops the marks that a running pod makes stale.
func (in *instance) clearMarks(v cluster.Volume) {
	if terminating(v) {
		return
	}
	if v.Claim.Annotations[berth.AnnotationAbandonedBy] != "" {
		in.annotate(v.Claim, berth.AnnotationAbandonedBy, "")
	}
	if mayMoveAlong(v) && !in.has(toReplace) {
		in.annotate(v.Claim, berth.AnnotationReplace, "")
	}
	if v.PV != nil && v.PV.Annotations[berth.AnnotationReleaseOrder] != "" {
		in.annotate(v.PV, berth.AnnotationReleaseOrder, "")
	}
}

package task

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
)

// inFlight is how long a pod that the scheduler has not answered keeps others from its room.
const inFlight = 30 * time.Second

// placing handles a pod that waits for volumes. If the nodes that it may use have gone stale, it is
// taken back with its empty claims and placed again.
func (d *decider) placing(in *instance) {
	in.is(berth.InstancePlacing, berth.ReasonProvisioning, provisioning)
	rev := d.revisions[in.Revision]
	if rev == nil || !in.has(unplaced) {
		return
	}
	age := d.alarm.Now.Sub(in.pod.CreationTimestamp.Time)
	d.alarm.Due(d.alarm.Now.Add(min(max(age/2, 2*time.Second), time.Minute)))
	scheduled := condition(in.pod, corev1.PodScheduled)
	stuck := scheduled.Reason == corev1.PodReasonUnschedulable && age > 2*time.Second
	if stuck {
		in.Reason, in.Message = berth.ReasonUnschedulable, scheduled.Message
	}
	f := d.fitFor(in, rev)
	allowed := f.nodes
	if filter := eligible.For(&in.pod.Spec); age > 2*time.Second {
		allowed = slices.DeleteFunc(slices.Clone(f.nodes), func(n *placement.Node) bool { return !filter.Selects(d.machine(n.Name).Object) })
	}
	if !stuck && age < inFlight {
		d.book(f)
	}
	stale := len(allowed) == 0 || (stuck && (len(allowed) < len(f.nodes) || d.outdatedClaims(in)))
	// The wait doubles with each round that the instance spends here.
	if !stale || !d.alarm.Elapsed(in.pod.CreationTimestamp.Time, min(max(d.inState(in)/2, time.Second), maxBackoff)) && f.refusal == nil {
		return
	}
	if in.Retry != nil {
		in.Retry.Avoid = ""
	}
	in.do(withdrawPod{in.pod})
}

func (d *decider) outdatedClaims(in *instance) bool {
	return slices.ContainsFunc(d.inUse(in), func(v cluster.Volume) bool {
		return unplaced(v) && !claims.SameRequest(v.Claim, d.newClaim(in, *d.volumeSpec(v.Claim.Labels[berth.LabelVolume])))
	})
}

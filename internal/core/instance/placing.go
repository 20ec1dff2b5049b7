package instance

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/plan"
)

const (
	// inFlightLimit is how long a pod that the scheduler has not answered keeps others from its room.
	inFlightLimit = 30 * time.Second
	// schedulerLag is how long the scheduler's view of the disks may trail Berth's.
	schedulerLag = 2 * time.Second
)

// placing handles a pod that waits for volumes. If the nodes that it may use have gone stale, it is
// taken back with its empty claims and placed again.
func (d *decider) placing(in *instance) {
	in.set(berth.InstancePlacing, berth.ReasonProvisioning, provisioning)
	rev, age := d.Revisions[in.Revision], d.Alarm.Now.Sub(in.pod.CreationTimestamp.Time)
	for _, v := range in.used {
		if why := diagnosis.Unfilled(v); why != nil && diagnosis.SeverityOf(in.Reason) == diagnosis.Passing {
			in.Reason, in.Message = why.Reason, why.Message
		}
	}
	hindered := in.has(func(v cluster.Volume) bool { return v.Hindrance != nil })
	if !hindered && (rev == nil || !in.has(unplaced)) {
		return
	}
	d.WakeIn(clamp(age/2, schedulerLag, time.Minute))
	if hindered {
		// It takes no room meanwhile, and so keeps none from others.
		if d.outdatedClaims(in) {
			in.withdrawPod()
		}
		return
	}
	scheduled := condition(in.pod, corev1.PodScheduled)
	turnedDown := scheduled.Status == corev1.ConditionFalse && age > schedulerLag
	if turnedDown {
		in.Reason, in.Message = berth.ReasonUnschedulable, scheduled.Message
	}
	f := d.fitFor(in, rev)
	switch {
	case f.refusal != nil:
		d.await(f)
		in.withdrawPod()
		return
	case turnedDown || age >= inFlightLimit:
		d.room.stalled = true
	default:
		d.book(f)
	}
	// The wait doubles with each round that the instance spends here.
	wait := clamp(d.timeInState(in)/2, time.Second, maxBackoff)
	if age > schedulerLag && d.stale(in, f, turnedDown) && d.Alarm.Elapsed(in.pod.CreationTimestamp.Time, wait) {
		in.withdrawPod()
	}
}

// stale reports whether a new pod would have better chances than the one that waits.
func (d *decider) stale(in *instance, f *fit, turnedDown bool) bool {
	filter, allowed := cluster.FilterFor(&in.pod.Spec), 0
	for _, node := range f.nodes {
		if filter.Selects(d.machine(node.Name).Object) {
			allowed++
		}
	}
	return allowed == 0 || (turnedDown && (allowed < len(f.nodes) || d.outdatedClaims(in)))
}

func (in *instance) withdrawPod() {
	if in.Retry != nil {
		in.Retry.Avoid = ""
	}
	// Only if it is still as unscheduled as it was seen.
	in.do(plan.DeleteUnchanged{Object: in.pod})
}

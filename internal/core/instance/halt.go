package instance

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

// halt keeps an instance that is stopped or suspended without a pod. Someone asked for that, so the
// disruption budget has no say.
func (d *decider) halt(in *instance, stopping *corev1.Pod) {
	inTurn := !d.spec.Suspend || d.spec.PodManagementPolicy != berth.OrderedReady || in.Index >= d.turns.lastWithPod
	if in.pod != nil && (inTurn || claims.Stopping(in.pod)) {
		d.stop(in, in.pod)
	}
	if pod := cmp.Or(in.pod, stopping); pod != nil {
		in.waitsFor(pod)
		return
	}
	if d.spec.Suspend {
		in.set(berth.InstanceStopped, berth.ReasonSuspended, "the task is suspended; kubectl berth start resumes it")
	} else {
		in.set(berth.InstanceStopped, berth.ReasonStopped, "it is stopped; kubectl berth start brings it back")
	}
	if in.loss != nil {
		in.block(&in.loss.Cause)
	}
	in.order(d.ordersFor(in, in.claims(), neverPlaced, 0)...)
	d.grow(in)
}

// resting reports whether a reason says only that the spec keeps something from running.
func resting(reason string) bool {
	return reason == berth.ReasonStopped || reason == berth.ReasonSuspended
}

// setSuspended keeps the condition, which a task that is not suspended does not have.
func (d *decider) setSuspended() {
	if !d.spec.Suspend {
		d.unset(berth.ConditionSuspended)
		return
	}
	runs := func(in *instance) bool { return !in.State.Finished() && in.State != berth.InstanceStopped }
	d.setUnless(berth.ConditionSuspended, d.worst(runs), berth.Because(berth.ReasonSuspended, "no instance runs"))
}

// strayStop names an index under stopped that stands for nothing, since it may be a slip for one that does.
func (d *decider) strayStop() *berth.Cause {
	known := map[int32]bool{}
	for _, in := range d.instances {
		known[in.Index] = true
	}
	for _, index := range d.spec.Stopped {
		if !known[index] && !slices.Contains(d.spec.Retired, index) {
			return berth.Because(berth.ReasonInvalidSpec, "stopped names %d, which is not an instance; remove it", index)
		}
	}
	return nil
}

// namingHalted ends a sentence about a wait for other instances with one that will not come back by itself.
func (d *decider) namingHalted() string {
	for _, in := range d.instances {
		if in.halted {
			return fmt.Sprintf("; instance %d is stopped", in.Index)
		}
	}
	return ""
}

// failedWhileStopped reports whether a limit of its task has ended an instance that someone keeps stopped.
func failedWhileStopped(t *berth.StatefulTask, in *berth.InstanceStatus) bool {
	return in.CutShort && slices.Contains(t.Spec.Stopped, in.Index)
}

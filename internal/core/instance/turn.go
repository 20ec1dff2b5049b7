package instance

import (
	"time"

	berth "berth.dev/berth/api/v1alpha1"
)

// maxLaunches keeps one large task from holding a worker for long.
const maxLaunches = 100

// turns is what the order of a task's starts and stops rests on, counted once for all instances.
type turns struct {
	// active counts the unfinished instances that have a pod, and launches those that this plan gives one.
	active, launches int
	firstUnavailable *instance
	// lastWithPod is the highest unfinished instance that has a pod, and lastLeaving the highest that is to go.
	lastWithPod, lastLeaving int32
	// nodeUnknown says that an instance is being placed, and its node is not known yet.
	nodeUnknown bool
}

func (d *decider) countTurns() (t turns) {
	for _, in := range d.instances {
		// No kubelet will confirm that a pod on a lost node has stopped, so nothing waits for that.
		inReach := in.pod != nil && !d.onLostNode(in.pod)
		if inReach && !in.wanted {
			t.lastLeaving = in.Index
		}
		if in.State.Finished() {
			continue
		}
		if in.wanted && !in.available && t.firstUnavailable == nil {
			t.firstUnavailable = in
		}
		if inReach {
			t.lastWithPod = in.Index
		}
		if in.pod != nil {
			t.active++
			t.nodeUnknown = t.nodeUnknown || !in.has(bound)
		}
	}
	return t
}

// note takes in what the plan has decided for an instance that had no pod.
func (t *turns) note(in *instance) {
	if in.State == berth.InstancePlacing && !in.has(bound) {
		t.nodeUnknown = true
	}
}

// waitsForTurn says which other instances an instance has to wait for, or returns nil.
func (d *decider) waitsForTurn(in *instance) *berth.Cause {
	switch t, first := d.turns, d.turns.firstUnavailable; {
	case d.spec.PodManagementPolicy == berth.OrderedReady && first != nil && first.Index < in.Index:
		if first.halted {
			return berth.Because(berth.ReasonQueued,
				"under OrderedReady it waits for instance %d, which is stopped", first.Index)
		}
		return berth.Because(berth.ReasonQueued, "it starts when the instances before it are ready")
	case len(d.spec.Spread) > 0 && in.Node == "" && t.nodeUnknown:
		// With one unplaced instance at a time, the counts that spread rests on are exact.
		return berth.Because(berth.ReasonQueued, "under spread, instances are placed one at a time")
	case d.spec.Parallelism != nil && t.active+t.launches >= int(*d.spec.Parallelism):
		return berth.Because(berth.ReasonQueued, "it starts when a running instance finishes")
	case d.Refused != nil && d.Refused.Reason == berth.ReasonCreateRefused && t.launches > 0:
		// One instance is enough to find out whether the API server still refuses.
		return d.Refused
	case t.launches >= maxLaunches:
		d.WakeIn(time.Second)
		return berth.Because(berth.ReasonQueued, "it starts in a moment")
	default:
		return nil
	}
}

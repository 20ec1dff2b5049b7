package task

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/delay"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
)

const maxBackoff = 5 * time.Minute

// plan is a decision for one task.
type plan struct {
	status berth.StatefulTaskStatus
	// actions holds a list for each instance. A list stops at its first failure; the others go on.
	actions [][]action
	alarm   delay.Alarm
	// needsFleet makes the plan void until the world has every node.
	needsFleet   bool
	waitsForRoom bool
	// flying is the room that its pods are about to take, and waiting the room that it waits for.
	flying, waiting []want
}

// grave reports whether the plan does anything that a stale cache could make wrong.
func (p *plan) grave() bool {
	return slices.ContainsFunc(p.actions, func(list []action) bool { return slices.ContainsFunc(list, action.grave) })
}

// decider is a plan being made.
type decider struct {
	plan
	*world
	spec    *berth.StatefulTaskSpec
	backoff time.Duration
	// problem concerns the whole task.
	problem   *issue
	instances []*instance
	// down counts the instances that are unavailable, or are about to be by this plan.
	down     int32
	launches int
	// blank is the answer for an instance with no volumes yet, which is the same for all of them.
	blank *fit
	// booked holds the nodes as they will be once rivals and this task's own pods have their room.
	booked map[string]*placement.Node
	// growing holds the nodes on which a volume of this task is growing.
	growing map[string]bool
}

// decide is pure.
func decide(w *world, problem *issue, backoff time.Duration, now time.Time) *plan {
	d := &decider{world: w, spec: &w.task.Spec, backoff: backoff, problem: problem, instances: gather(w), growing: map[string]bool{}}
	d.alarm.Now = now
	for _, in := range d.instances {
		d.assess(in)
	}
	d.replace()
	d.roll()
	// Pods that exist come first, so that new ones get only the room that those leave.
	for _, hasPod := range []bool{true, false} {
		for _, in := range d.instances {
			if (in.pod != nil) == hasPod {
				d.drive(in)
			}
		}
	}
	d.summarize()
	for _, in := range d.instances {
		if len(in.actions) > 0 {
			d.actions = append(d.actions, in.actions)
		}
	}
	return &d.plan
}

func (d *decider) now() metav1.Time { return metav1.NewTime(d.alarm.Now.Truncate(time.Second)) }

// assess reads how an instance stands, before anything is decided for any.
func (d *decider) assess(in *instance) {
	if !in.State.Finished() {
		in.Node = ""
	}
	for _, v := range d.inUse(in) {
		in.Node = cmp.Or(in.Node, v.NodeName)
		if r := v.Reservation; r != nil && bound(v) && requested(v) > r.Bytes {
			d.growing[v.NodeName] = true
		}
	}
	if pod := in.pod; pod != nil {
		in.IP, in.Revision = cmp.Or(pod.Status.PodIP, in.IP), cmp.Or(in.Revision, pod.Labels[berth.LabelRevision])
		d.noteOutcome(in)
	}
	if !in.wanted || in.State.Finished() {
		return
	}
	in.loss = lossOf(d.inUse(in))
	if since, ready := readySince(in.pod); ready && !eligible.Lost(d.nodes[in.pod.Spec.NodeName]) {
		in.ready = true
		lasted := d.spec.MinReadySeconds == 0 || d.alarm.Elapsed(since, time.Duration(d.spec.MinReadySeconds)*time.Second)
		in.available = lasted && in.pod.Labels[berth.LabelRevision] == in.Revision
		in.Proven = in.Proven || in.available
	}
	if !in.available {
		d.down++
	}
}

// inUse lists an instance's claims without those whose volume was dropped from the spec. Those are
// retained, and no longer tie it to a node.
func (d *decider) inUse(in *instance) []cluster.Volume {
	return slices.DeleteFunc(in.claims(), func(v cluster.Volume) bool { return d.volumeSpec(v.Claim.Labels[berth.LabelVolume]) == nil })
}

func (d *decider) volumeSpec(name string) *berth.TaskVolume {
	if i := slices.IndexFunc(d.spec.Volumes, func(v berth.TaskVolume) bool { return v.Name == name }); i >= 0 {
		return &d.spec.Volumes[i]
	}
	return nil
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func readySince(pod *corev1.Pod) (time.Time, bool) {
	if pod == nil || pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning {
		return time.Time{}, false
	}
	c := condition(pod, corev1.PodReady)
	return c.LastTransitionTime.Time, c.Status == corev1.ConditionTrue
}

// drive takes an instance one step on.
func (d *decider) drive(in *instance) {
	if in.settled {
		return
	}
	elder := d.retireElders(in)
	d.dropSpent(in)
	switch {
	case in.State.Finished():
		d.finish(in)
	case !in.wanted:
		d.scaleDown(in)
	case in.loss != nil:
		d.strand(in, elder)
	case in.pod != nil:
		d.tend(in)
	case elder != nil:
		in.is(berth.InstanceStopping, berth.ReasonStopping, "waiting for pod "+elder.Name+" to stop")
	default:
		d.launch(in)
	}
}

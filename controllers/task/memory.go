package task

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
)

// memory is what the controller knows between reconciles that no object records. It starts empty.
type memory struct {
	// tasks holds a *taskMemory for each task's key.
	tasks sync.Map
	// sandboxless holds the UIDs of the pods that were seen running without their sandbox.
	sandboxless sync.Map
}

// taskMemory holds for one generation of one task. It needs no lock, since a task has one reconcile at a time.
type taskMemory struct {
	uid        types.UID
	generation int64
	refused    *berth.Cause
	starts     map[int32]instance.Starts
	// admitted is what admission made of its pods' demands, and is asked again after admittedUntil.
	admitted      *cluster.NodeFilter
	admittedUntil time.Time
}

// recall adds what is remembered of a task to its observation.
func (m *memory) recall(o *observation) {
	o.SandboxDied = m.withoutSandbox(o.Pods, o.Hooks)
	kept, _ := m.tasks.Load(o.key)
	t, _ := kept.(*taskMemory)
	if t == nil || t.uid != o.Task.UID || t.generation != o.Task.Generation {
		t = &taskMemory{uid: o.Task.UID, generation: o.Task.Generation, starts: map[int32]instance.Starts{}}
		m.tasks.Store(o.key, t)
	}
	o.memory, o.Refused, o.Starts = t, t.refused, t.starts
	if time.Now().Before(t.admittedUntil) {
		o.Admitted = t.admitted
		o.Has |= instance.ReadAdmitted
	}
}

// noteStart counts an action that has made an instance's own pod, and not a claim or a hook's pod.
func (t *taskMemory) noteStart(action plan.Action, now time.Time) {
	if create, creates := action.(plan.Create); creates {
		if id, _ := claims.InstanceOf(create.Object.GetLabels()); create.Object.GetName() == id.PodName() {
			t.starts[id.Index] = t.starts[id.Index].WithStart(now)
		}
	}
}

// acted keeps a plan's refusal, and ends the back-off of the instances that have got somewhere. Work
// that runs to completion has not until it has finished.
func (t *taskMemory) acted(p *instance.Plan, refused *berth.Cause, runsToCompletion bool) {
	t.refused = refused
	for _, in := range p.Status.Instances {
		running := in.State == berth.InstanceRunning && !runsToCompletion
		if in.State.Finished() || running || in.Reason == berth.ReasonMoving {
			delete(t.starts, in.Index)
		}
	}
}

func (m *memory) withoutSandbox(lists ...[]*corev1.Pod) map[types.UID]bool {
	found := map[types.UID]bool{}
	for _, pod := range slices.Concat(lists...) {
		_, found[pod.UID] = m.sandboxless.Load(pod.UID)
	}
	return found
}

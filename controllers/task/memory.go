package task

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
)

// memory is what the controller knows between reconciles that no object records. It starts empty.
type memory struct {
	mu    sync.Mutex
	tasks map[client.ObjectKey]*taskMemory
	// sandboxless holds the pods that were seen running without their sandbox.
	sandboxless map[types.UID]bool
}

// taskMemory holds for one generation of one task.
type taskMemory struct {
	uid        types.UID
	generation int64
	refused    *berth.Cause
	starts     map[int32]instance.Starts
	// admitted is what admission made of its pods' demands, and is asked again after admittedUntil.
	admitted      *cluster.NodeFilter
	admittedUntil time.Time
}

func newMemory() *memory {
	return &memory{tasks: map[client.ObjectKey]*taskMemory{}, sandboxless: map[types.UID]bool{}}
}

// recall adds what is remembered of a task to its observation.
func (m *memory) recall(o *observation) {
	o.SandboxDied = m.withoutSandbox(o.Pods, o.Hooks)
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tasks[o.key]
	if t == nil || t.uid != o.Task.UID || t.generation != o.Task.Generation {
		t = &taskMemory{uid: o.Task.UID, generation: o.Task.Generation, starts: map[int32]instance.Starts{}}
		m.tasks[o.key] = t
	}
	o.Refused, o.Starts = t.refused, maps.Clone(t.starts)
	if time.Now().Before(t.admittedUntil) {
		o.Admitted = t.admitted
		o.Has |= instance.ReadAdmitted
	}
}

func (m *memory) change(key client.ObjectKey, change func(*taskMemory)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.tasks[key]; t != nil {
		change(t)
	}
}

func (m *memory) started(key client.ObjectKey, pod *corev1.Pod, now time.Time) {
	id, _ := claims.InstanceOf(pod.Labels)
	m.change(key, func(t *taskMemory) { t.starts[id.Index] = t.starts[id.Index].WithStart(now) })
}

// acted keeps a plan's refusal, and ends the back-off of the instances that have got somewhere. Work
// that runs to completion has not until it has finished.
func (m *memory) acted(key client.ObjectKey, p *instance.Plan, refused *berth.Cause, runsToCompletion bool) {
	m.change(key, func(t *taskMemory) {
		t.refused = refused
		for _, in := range p.Status.Instances {
			running := in.State == berth.InstanceRunning && !runsToCompletion
			if in.State.Finished() || running || in.Reason == berth.ReasonMoving {
				delete(t.starts, in.Index)
			}
		}
	})
}

func (m *memory) forget(key client.ObjectKey) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.tasks, key)
}

func (m *memory) sandboxDied(pod types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sandboxless[pod] = true
}

func (m *memory) podGone(pod types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sandboxless, pod)
}

func (m *memory) withoutSandbox(lists ...[]*corev1.Pod) map[types.UID]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := map[types.UID]bool{}
	for _, pod := range slices.Concat(lists...) {
		if m.sandboxless[pod.UID] {
			found[pod.UID] = true
		}
	}
	return found
}

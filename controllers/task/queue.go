package task

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/cluster"
)

// crowd is the number of waiting tasks beyond which they are woken only by room that fits them.
const crowd = 16

// queue orders the tasks that want room: by priority, then oldest first. It is in memory only, and
// fills again as each task is reconciled. No guarantee rests on it.
type queue struct {
	mu      sync.Mutex
	tickets map[client.ObjectKey]*ticket
	refused map[client.ObjectKey]*issue
	// wakes counts the calls to wake, so that one that comes during a reconcile is not missed.
	wakes atomic.Uint64
}

type ticket struct {
	key             client.ObjectKey
	priority        int32
	created         time.Time
	flying, waiting []want
}

func inOrder(a, b *ticket) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), a.created.Compare(b.created), cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
}

func newQueue() *queue {
	return &queue{tickets: map[client.ObjectKey]*ticket{}, refused: map[client.ObjectKey]*issue{}}
}

// decide makes a task's plan and files its wants in one step, so that two tasks never count on the same room.
func (q *queue) decide(key client.ObjectKey, w *world, decide func() *plan) *plan {
	q.mu.Lock()
	defer q.mu.Unlock()
	own := &ticket{key: key, priority: w.priority, created: w.task.CreationTimestamp.Time}
	w.refused, w.rivals = q.refused[key], nil
	if w.fleet != nil {
		w.rivals = q.rivalsOf(own)
	}
	p := decide()
	if p.needsFleet {
		return p
	}
	if delete(q.tickets, key); len(p.flying)+len(p.waiting) > 0 {
		own.flying, own.waiting = p.flying, p.waiting
		q.tickets[key] = own
	}
	if len(p.waiting) > 0 && q.wakes.Load() != w.wakes {
		p.alarm.Due(p.alarm.Now.Add(200 * time.Millisecond))
	}
	return p
}

func (q *queue) rivalsOf(own *ticket) (rivals []want) {
	for _, t := range q.tickets {
		if t.key == own.key {
			continue
		}
		rivals = append(rivals, t.flying...)
		for _, w := range t.waiting {
			if w.hopeful && inOrder(t, own) < 0 {
				rivals = append(rivals, w)
			}
		}
	}
	return rivals
}

// wake returns the waiting tasks that a change concerns, in order. Room is the node on which some
// has appeared, if any. With everyone set, or few waiting, all are woken.
func (q *queue) wake(room *cluster.Machine, everyone bool) (requests []reconcile.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if everyone = everyone || !q.isCrowded(); !everyone && room == nil {
		return nil
	}
	q.wakes.Add(1)
	for _, t := range slices.SortedFunc(maps.Values(q.tickets), inOrder) {
		woken := everyone && len(t.waiting) > 0
		for i := range t.waiting {
			if w := &t.waiting[i]; room != nil && w.filter != nil && w.place(room.Node, room.Object) != nil {
				w.hopeful, woken = true, true
			}
		}
		if woken {
			requests = append(requests, reconcile.Request{NamespacedName: t.key})
		}
	}
	return requests
}

func (q *queue) isCrowded() bool {
	waiting := 0
	for _, t := range q.tickets {
		if waiting += min(len(t.waiting), 1); waiting > crowd {
			return true
		}
	}
	return false
}

func (q *queue) crowded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isCrowded()
}

// refuse keeps, for the next status, why the API server refused one of a task's objects. A task
// that is refused takes no room.
func (q *queue) refuse(key client.ObjectKey, why *issue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if delete(q.refused, key); why != nil {
		q.refused[key] = why
		if t := q.tickets[key]; t != nil {
			t.flying = nil
		}
	}
}

func (q *queue) leave(key client.ObjectKey) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.tickets, key)
	delete(q.refused, key)
}

package task

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
)

const (
	// crowd is the number of waiting tasks beyond which they are woken only by room that fits them.
	crowd = 16
	// maxAttempts bounds how often a plan is made again because other tasks took room meanwhile.
	maxAttempts = 8
)

// queue orders the tasks that want room: by priority, then oldest first. It is in memory only, and
// fills again as each task is reconciled. No guarantee rests on it. Its lock is never held while
// anything is decided or placed, so a costly task holds up no other.
type queue struct {
	mu      sync.Mutex
	tickets map[client.ObjectKey]*ticket
	// takings counts the plans that have taken more room.
	takings uint64
	// wakes counts the calls to wake, so that one that comes during a reconcile is not missed.
	wakes atomic.Uint64
}

// ticket is never changed once it is in the queue.
type ticket struct {
	key               client.ObjectKey
	priority          int32
	created           time.Time
	inFlight, waiting []instance.Want
}

func inOrder(a, b *ticket) int {
	return cmp.Or(
		cmp.Compare(b.priority, a.priority), a.created.Compare(b.created),
		cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name),
	)
}

func (t *ticket) taking() (instances int) {
	if t == nil {
		return 0
	}
	for _, w := range t.inFlight {
		instances += w.Count
	}
	return instances
}

func newQueue() *queue { return &queue{tickets: map[client.ObjectKey]*ticket{}} }

// decide makes a task's plan and files its wants. If another task took room meanwhile, it decides
// again, so that two do not count on the same.
func (q *queue) decide(o *observation, decide func(*instance.World, time.Time) *instance.Plan) *instance.Plan {
	for attempt := 1; ; attempt++ {
		own := &ticket{key: o.key, priority: o.priority, created: o.Task.CreationTimestamp.Time}
		var takings uint64
		if o.Has&plan.ReadFleet != 0 {
			o.Rivals, takings = q.rivalsOf(own)
		}
		p := decide(&o.World, time.Now())
		if p.Needs&(plan.ReadFleet|instance.ReadAdmitted) != 0 {
			return p
		}
		own.inFlight, own.waiting = p.InFlight, p.Waiting
		if !q.file(own, takings, attempt == maxAttempts) {
			continue
		}
		if len(p.Waiting) > 0 && q.wakes.Load() != o.wakes {
			p.WakeIn(200 * time.Millisecond)
		}
		return p
	}
}

func (q *queue) rivalsOf(own *ticket) (rivals []instance.Want, takings uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tickets {
		if t.key == own.key {
			continue
		}
		rivals = append(rivals, t.inFlight...)
		for _, w := range t.waiting {
			if w.MayFit && !w.Yields && inOrder(t, own) < 0 {
				rivals = append(rivals, w)
			}
		}
	}
	return rivals, q.takings
}

// file reports false if the ticket takes more room, and so has another since its rivals were read.
func (q *queue) file(own *ticket, takings uint64, regardless bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if own.taking() > q.tickets[own.key].taking() {
		if takings != q.takings && !regardless {
			return false
		}
		q.takings++
	}
	delete(q.tickets, own.key)
	if len(own.inFlight)+len(own.waiting) > 0 {
		q.tickets[own.key] = own
	}
	return true
}

// wake returns the waiting tasks that a change concerns, in order. Room is the node on which some
// has appeared, if any. With everyone set, or few waiting, all are woken.
func (q *queue) wake(room *cluster.Machine, everyone bool) (requests []reconcile.Request) {
	everyone = everyone || !q.crowded()
	if !everyone && room == nil {
		return nil
	}
	q.wakes.Add(1)
	for _, t := range q.waiting() {
		if fits := room != nil && q.offer(t, *room); fits || everyone {
			requests = append(requests, reconcile.Request{NamespacedName: t.key})
		}
	}
	return requests
}

func (q *queue) waiting() (tickets []*ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tickets {
		if len(t.waiting) > 0 {
			tickets = append(tickets, t)
		}
	}
	slices.SortFunc(tickets, inOrder)
	return tickets
}

// offer marks the wants of a ticket that a machine has room for, and reports whether there are any.
func (q *queue) offer(t *ticket, room cluster.Machine) (fits bool) {
	marked := *t
	marked.waiting = slices.Clone(t.waiting)
	for i := range marked.waiting {
		if w := &marked.waiting[i]; w.FitsOn(room) {
			w.MayFit, fits = true, true
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if fits && q.tickets[t.key] == t {
		q.tickets[t.key] = &marked
	}
	return fits
}

func (q *queue) crowded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := 0
	for _, t := range q.tickets {
		waiting += min(len(t.waiting), 1)
		if waiting > crowd {
			return true
		}
	}
	return false
}

// yield gives up a task's hold on any room, since the API server refuses its objects.
func (q *queue) yield(key client.ObjectKey) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.tickets[key]
	if t == nil {
		return
	}
	yielded := *t
	yielded.inFlight, yielded.waiting = nil, slices.Clone(t.waiting)
	for i := range yielded.waiting {
		yielded.waiting[i].Yields = true
	}
	q.tickets[key] = &yielded
}

func (q *queue) leave(key client.ObjectKey) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.tickets, key)
}

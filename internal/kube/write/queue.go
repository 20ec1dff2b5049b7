package write

import (
	"context"
	"fmt"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
)

// Queues is the manager's one writer of ledgers' specs. Each node has a queue, and all that waits in it becomes
// one update, conditional on the version that it was decided from. That compare-and-swap prevents overcommit,
// with two leaders too.
type Queues struct {
	client client.Writer
	live   client.Reader
	view   *view.View
	pace   *retry.Pace

	mu sync.Mutex
	// byNode has a queue for as long as a goroutine serves it.
	byNode map[string]*queue
}

type queue struct {
	waiting []*change
	// hurry cuts short the pause between two updates.
	hurry chan struct{}
}

// Redecide makes a decision again from a later ledger, which it must not modify, and returns that ledger as the
// decision leaves it. It returns nil if it no longer changes the ledger, or would have to read more to know.
// It holds up its node's queue, so it makes no request.
type Redecide func(later *berth.DiskLedger) *berth.DiskLedger

type change struct {
	// decided carries the version that it was decided from.
	decided  *berth.DiskLedger
	redecide Redecide
	// written and err are the outcome, once done is closed.
	written *berth.DiskLedger
	err     error
	done    chan struct{}
}

// NewQueues returns a writer whose writes the view sees at once.
func NewQueues(c client.Writer, live client.Reader, v *view.View) *Queues {
	// Each update rewrites the whole ledger, and costs its agent a pass over the disks.
	pace := &retry.Pace{Every: 100 * time.Millisecond, Burst: 6}
	return &Queues{client: c, live: live, view: v, pace: pace, byNode: map[string]*queue{}}
}

// Update writes a ledger's spec, and leaves in the ledger what the API server then has.
//
// If the ledger has changed in any way since it was read, what is written is decided again by redecide. With no
// such function, the spec is written only if it replaces the very spec that it was decided from: a copying agent
// reports so often that a step which takes long to decide would otherwise never get in. Otherwise the error is a
// conflict, and the view has the newer ledger.
func (q *Queues) Update(ctx context.Context, l *berth.DiskLedger, redecide Redecide) error {
	c := &change{decided: l, redecide: redecide, done: make(chan struct{})}
	q.add(ctx, c)
	if <-c.done; c.err != nil {
		return fmt.Errorf("updating the ledger of %s: %w", l.Name, c.err)
	}
	c.written.DeepCopyInto(l)
	return nil
}

func (q *Queues) add(ctx context.Context, c *change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	node := c.decided.Name
	if q.byNode[node] == nil {
		q.byNode[node] = &queue{hurry: make(chan struct{}, 1)}
		// A reconcile's context ends only with the manager, so the first one serves for all.
		go q.serve(ctx, node, q.byNode[node])
	}
	own := q.byNode[node]
	own.waiting = append(own.waiting, c)
	if c.redecide == nil && len(own.hurry) == 0 {
		// It may be the step of a move whose pod is stopped.
		own.hurry <- struct{}{}
	}
}

func (q *Queues) serve(ctx context.Context, node string, own *queue) {
	for !q.closeIfEmpty(node) {
		select {
		case <-time.After(q.pace.Wait(node, time.Now())):
		case <-own.hurry:
		}
		batch := q.takeBatch(own)
		q.write(ctx, node, batch)
		for _, c := range batch {
			close(c.done)
		}
	}
}

func (q *Queues) closeIfEmpty(node string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.byNode[node].waiting) == 0 {
		delete(q.byNode, node)
	}
	return q.byNode[node] == nil
}

// takeBatch keeps the order of arrival, but puts first what cannot be decided again. That would be refused behind
// any other change, and the others lose nothing, since all land in one update.
func (q *Queues) takeBatch(own *queue) []*change {
	q.mu.Lock()
	defer q.mu.Unlock()
	var fixed, others []*change
	for _, c := range own.waiting {
		if c.redecide == nil {
			fixed = append(fixed, c)
		} else {
			others = append(others, c)
		}
	}
	own.waiting = nil
	return append(fixed, others...)
}

package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/copier"
)

// A copy is given up once it has had both so many looks, and so many of the agent's intervals.
const (
	leastLooks    = 5
	lookIntervals = 6
)

var (
	errNeverQuiet = errors.New("the pod kept writing, so no consistent copy could be made; " +
		"use consistency Stop, or PerFile with the application in its backup mode")
	errNeverStill = errors.New("it was still written to after its pods were stopped; find that process on the node")
	errNeverWhole = errors.New("files were replaced or locked during every pass; use consistency Stop")
)

// copy makes the passes of a clone or a snapshot, and seals it. All that one pass has read, and the next
// has found unchanged, was so at the moment between the two.
func (l *leader) copy(ctx context.Context, o order) error {
	group := l.transfers.instantOf(o.terms)
	if o.phase == berth.MoveLastPass {
		o.bytesPerSecond = 0
	}
	var began time.Time
	for looks := 0; ; looks++ {
		summary, err := l.sender.Pass(ctx, copier.PassOptions{BytesPerSecond: o.bytesPerSecond})
		if err != nil {
			return err
		}
		l.transfers.mu.Lock()
		l.end.status.Passes++
		l.transfers.mu.Unlock()
		whole, err := group.agree(ctx, suffices(o.terms.Consistency, looks, summary))
		switch {
		case err != nil:
			return err
		case whole:
			return l.sender.Seal(copier.Seal{Token: copyToken})
		case looks == 0:
			began = time.Now()
		case looks >= leastLooks && time.Since(began) > lookIntervals*l.transfers.interval:
			return whyNoCopy(o.terms.Consistency)
		case looks%3 == 0:
			// Not between every two, since the source would have to be quiet for that much longer.
			pause(ctx, l.transfers.interval/20)
		}
	}
}

// suffices reports whether a pass leaves a true copy, after so many earlier ones on its connection.
func suffices(consistency berth.Consistency, earlier int, pass copier.Summary) bool {
	if consistency == berth.ConsistencyPerFile {
		return !pass.Short && !pass.Omitted
	}
	// A pass of an earlier connection may have ended after the others of its instant had their look.
	return earlier > 0 && !pass.Short && pass.Changed == 0
}

func whyNoCopy(consistency berth.Consistency) error {
	switch consistency {
	case berth.ConsistencyPerFile:
		return errNeverWhole
	case berth.ConsistencyStop:
		return errNeverStill
	default:
		return errNeverQuiet
	}
}

// instant keeps the passes of some copies in step, so that one moment lies between two passes of them all.
type instant struct {
	members int

	mu sync.Mutex
	// votes are those of the members that have ended the present pass, by where each awaits the outcome.
	votes map[chan bool]bool
}

func (c *transfers) instantOf(terms berth.CopyTerms) *instant {
	fresh := &instant{members: max(1, int(terms.Members)), votes: map[chan bool]bool{}}
	if terms.Instant == "" {
		return fresh
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.instants[terms.Instant] == nil {
		c.instants[terms.Instant] = fresh
	}
	return c.instants[terms.Instant]
}

// agree waits for every member to end its pass, and reports whether all of them said yes.
func (i *instant) agree(ctx context.Context, yes bool) (bool, error) {
	outcome := make(chan bool, 1)
	i.vote(outcome, yes)
	select {
	case all := <-outcome:
		return all, nil
	case <-ctx.Done():
		i.mu.Lock()
		defer i.mu.Unlock()
		delete(i.votes, outcome)
		return false, fmt.Errorf("%w: %w", copier.ErrConnection, ctx.Err())
	}
}

func (i *instant) vote(outcome chan bool, yes bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.votes[outcome] = yes; len(i.votes) < i.members {
		return
	}
	for _, vote := range i.votes {
		yes = yes && vote
	}
	for waiting := range i.votes {
		waiting <- yes
	}
	clear(i.votes)
}

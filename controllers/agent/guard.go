package agent

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

// guards keep a hung disk from blocking the agent. A system call cannot be cancelled, so work runs
// in a goroutine that is left behind when it stalls, and no more is started for its key until it returns.
type guards struct {
	deadline time.Duration
	// alive is called whenever the caller of guarded is seen not to be stuck.
	alive func()
	busy  sync.Map
}

// guarded runs work, which calls progress to restart the deadline. It reports false if the work
// stalled; a result that comes after that is given to late.
func guarded[T any](g *guards, key string, work func(progress func()) T, late func(T)) (result T, ok bool) {
	if _, stalled := g.busy.LoadOrStore(key, struct{}{}); stalled {
		return result, false
	}
	done, abandoned, beat := make(chan T), make(chan struct{}), make(chan struct{}, 1)
	go func() {
		value := work(func() {
			select {
			case beat <- struct{}{}:
			default:
			}
		})
		g.busy.Delete(key)
		select {
		case done <- value:
		case <-abandoned:
			late(value)
		}
	}()
	timer := time.NewTimer(g.deadline)
	defer timer.Stop()
	defer g.alive()
	for {
		select {
		case result = <-done:
			return result, true
		case <-beat:
			g.alive()
			timer.Reset(g.deadline)
		case <-timer.C:
			close(abandoned)
			return result, false
		}
	}
}

// heartbeat shows that the agent's loop moves. A hung disk does not stop it, since guards leave
// such a disk behind.
type heartbeat struct {
	mu   sync.Mutex
	last time.Time
	// expected is false on a node with no ledger, where the loop has nothing to do.
	expected bool
}

func (h *heartbeat) beat() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = time.Now()
}

// expect is a beat that also says whether more must follow.
func (h *heartbeat) expect(more bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last, h.expected = time.Now(), more
}

func (h *heartbeat) check(now time.Time, limit time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if silence := now.Sub(h.last); h.expected && silence > limit {
		return fmt.Errorf("the agent's loop has not moved for %s", silence.Round(time.Second))
	}
	return nil
}

// Check is a health check. It fails once the loop has stood still for longer than all its waits together.
func (a *Agent) Check(*http.Request) error {
	return a.heartbeat.check(time.Now(), requestTimeout+a.Deadline+2*a.Interval)
}

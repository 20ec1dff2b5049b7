package agent

import (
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

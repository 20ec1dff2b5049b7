package agent

import (
	"context"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/internal/core/plan"
)

const (
	maxJobBackoff = 5 * time.Minute
	// stopGrace is how long jobs get to end with the agent. One that waits on its disk never would.
	stopGrace = 2 * time.Second
)

// jobs run the work whose length depends on what a volume holds, each in a goroutine of its own
// so that none holds up another. A job that fails backs off.
type jobs struct {
	base     time.Duration
	finished func()
	stopped  context.Context
	stop     context.CancelFunc

	mu      sync.Mutex
	byKey   map[string]*job
	running sync.WaitGroup
}

type job struct {
	done     chan struct{}
	err      error
	failures int32
	retryAt  time.Time
}

func newJobs(base time.Duration, finished func()) *jobs {
	j := &jobs{base: base, finished: finished, byKey: map[string]*job{}}
	j.stopped, j.stop = context.WithCancel(context.Background())
	return j
}

// Start ends the jobs with the manager.
func (j *jobs) Start(ctx context.Context) error {
	<-ctx.Done()
	j.mu.Lock()
	j.stop()
	j.mu.Unlock()
	awaitBriefly(&j.running)
	return nil
}

// awaitBriefly gives goroutines the time to end with the agent.
func awaitBriefly(running *sync.WaitGroup) {
	ended := make(chan struct{})
	go func() {
		running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(stopGrace):
	}
}

// ensure starts a job unless it runs or is backing off. It returns the last failure, and a channel
// that is closed when the job is not running.
func (j *jobs) ensure(ctx context.Context, key string, work func(context.Context) error) (<-chan struct{}, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	current := j.byKey[key]
	if current == nil {
		current = &job{}
		j.byKey[key] = current
	} else if current.retryAt.IsZero() || time.Now().Before(current.retryAt) {
		return current.done, current.err
	}
	done := make(chan struct{})
	current.done, current.retryAt = done, time.Time{}
	if j.stopped.Err() != nil {
		close(done)
		return done, j.stopped.Err()
	}
	logger := log.FromContext(ctx)
	j.running.Go(func() {
		err := work(log.IntoContext(j.stopped, logger))
		j.mu.Lock()
		current.err = err
		if err == nil {
			delete(j.byKey, key)
		} else {
			current.failures++
			current.retryAt = time.Now().Add(plan.Backoff(current.failures, j.base, maxJobBackoff))
			logger.Error(err, "Background job failed", "job", key, "retryAt", current.retryAt)
		}
		j.mu.Unlock()
		close(done)
		j.finished()
	})
	return done, current.err
}

// briefly gives quick jobs the time to finish within a pass, which saves a status write.
func briefly(jobs ...<-chan struct{}) {
	limit := time.After(200 * time.Millisecond)
	for _, done := range jobs {
		select {
		case <-done:
		case <-limit:
			return
		}
	}
}

package agent

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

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

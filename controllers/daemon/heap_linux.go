package daemon

import (
	"runtime/debug"
	"sync"
	"time"
)

// How far an agent's heap grows between collections. It is a few megabytes, so collecting often costs little,
// and what that saves is saved on every node. But it should not hold up a volume that someone waits for.
const (
	restingGCPercent = 25
	workingGCPercent = 50
)

// restAfter lets the last volume be bound first, and a stream of them count as one piece of work.
const restAfter = time.Second

// agentHeap is told before each pass whether the agent has an order to carry out.
type agentHeap struct {
	mu sync.Mutex
	// rest runs from the first pass without orders, and is nil while there are some.
	rest *time.Timer
}

func (h *agentHeap) follow(hasOrders bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !hasOrders && h.rest == nil:
		h.rest = time.AfterFunc(restAfter, h.shrink)
	case hasOrders && h.rest != nil:
		h.rest.Stop()
		h.rest = nil
		debug.SetGCPercent(workingGCPercent)
	}
}

func (h *agentHeap) shrink() {
	h.mu.Lock()
	defer h.mu.Unlock()
	// An order may have come just as the timer fired.
	if h.rest != nil {
		debug.SetGCPercent(restingGCPercent)
		go debug.FreeOSMemory()
	}
}

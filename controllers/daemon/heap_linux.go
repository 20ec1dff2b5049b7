package daemon

import (
	"runtime/debug"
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
	resting   bool
	lastOrder time.Time
}

func (h *agentHeap) follow(hasOrders bool, now time.Time) {
	if hasOrders {
		h.lastOrder = now
	}
	resting := now.Sub(h.lastOrder) >= restAfter
	switch {
	case resting && !h.resting:
		debug.SetGCPercent(restingGCPercent)
		go debug.FreeOSMemory()
	case !resting && h.resting:
		debug.SetGCPercent(workingGCPercent)
	}
	h.resting = resting
}

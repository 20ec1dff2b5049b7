package view

import (
	"slices"
	"sync"

	"berth.dev/berth/internal/core/cluster"
)

// KeptFleet keeps the list of machines between reconciles, and reads again only those that changed. Its controller's
// watches touch each node whose Node, ledger or agent changes, and so a reconcile always sees its cause.
type KeptFleet struct {
	mu       sync.Mutex
	machines []cluster.Machine
	// changed is nil while all have to be read.
	changed map[string]struct{}
}

// Touch marks a node as changed.
func (f *KeptFleet) Touch(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed != nil {
		f.changed[node] = struct{}{}
	}
}

// Get returns a list that is never changed afterwards, and never nil.
func (f *KeptFleet) Get(in *Reading) []cluster.Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.machines, f.changed = in.Fleet(), map[string]struct{}{}
	}
	if len(f.changed) > 0 {
		f.machines = slices.Clone(f.machines)
	}
	for name := range f.changed {
		f.machines = cluster.WithMachine(f.machines, name, in.Machine(name))
	}
	clear(f.changed)
	if in.Err() != nil {
		f.changed = nil
	}
	return f.machines
}

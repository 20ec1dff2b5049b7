package view

import (
	"context"
	"slices"
	"sync"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
)

// KeptFleet keeps the list of machines between reconciles, and reads again only those that changed.
// The handlers that mark a change are the ones that enqueue for it, so a reconcile always sees its cause.
type KeptFleet struct {
	view *View

	mu       sync.Mutex
	machines []cluster.Machine
	changed  map[string]struct{}
}

// KeepFleet returns one for a controller whose watches touch each node whose Node, ledger or agent changes.
func (v *View) KeepFleet() *KeptFleet { return &KeptFleet{view: v} }

// Touch marks a node as changed.
func (f *KeptFleet) Touch(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed != nil {
		f.changed[node] = struct{}{}
	}
}

// Get returns a list that is never changed afterwards, and never nil.
func (f *KeptFleet) Get(ctx context.Context) ([]cluster.Machine, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		machines, err := f.view.Fleet(ctx)
		if err != nil {
			return nil, err
		}
		f.machines, f.changed = machines, map[string]struct{}{}
	}
	if len(f.changed) > 0 {
		f.machines = slices.Clone(f.machines)
	}
	for name := range f.changed {
		m, err := f.view.Machine(ctx, name)
		if err != nil {
			return nil, err
		}
		switch i, found := slices.BinarySearchFunc(f.machines, name, instance.ByName); {
		case m.Inventory != nil && found:
			f.machines[i] = m
		case m.Inventory != nil:
			f.machines = slices.Insert(f.machines, i, m)
		case found:
			f.machines = slices.Delete(f.machines, i, i+1)
		}
		delete(f.changed, name)
	}
	return f.machines, nil
}

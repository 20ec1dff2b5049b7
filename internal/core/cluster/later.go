package cluster

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
)

// WithLedger returns a fleet in which one of the nodes has a later version of its ledger.
func WithLedger(fleet []Machine, later *berth.DiskLedger) []Machine {
	fleet = slices.Clone(fleet)
	for i, m := range fleet {
		if m.Ledger.Name == later.Name {
			fleet[i].Inventory = inventory.Of(later)
		}
	}
	return fleet
}

package lifecycle

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

// endImports gives back what an import has reserved, if that has ended before it made its claim.
func (p *planner) endImports() {
	for _, r := range cluster.Pointers(p.spec.Reservations) {
		if r.Is(berth.RoleMeasuring) && p.Importing[r.Import.Operation] {
			p.plan.WakeIn(lookAgain)
		} else if r.Is(berth.RoleMeasuring) {
			p.undo([]*berth.Reservation{r}, Manager, berth.CauseWithdrawn, "")
		}
	}
	p.spec.Identify = slices.DeleteFunc(p.spec.Identify, func(path string) bool {
		return !slices.ContainsFunc(p.Ledger.Status.Disks, func(d berth.DiskStatus) bool {
			return d.Path == path && d.ID == "" && d.State == berth.DiskForeign
		})
	})
}

// imported reports whether an import has been admitted in place of another provisioner's PersistentVolume.
func (p *planner) imported(pv string) bool {
	return slices.ContainsFunc(p.spec.Reservations, func(r berth.Reservation) bool {
		return r.Import != nil && r.Import.Admitted && r.Import.PersistentVolume == pv && r.State != berth.Released
	})
}

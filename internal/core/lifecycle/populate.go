package lifecycle

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
)

// populate gives the space that was held for a claim to its populator's own claim. When the populator hands
// the PersistentVolume over, adopt follows it.
func (p *planner) populate() {
	for _, r := range cluster.Pointers(p.spec.Reservations) {
		if !r.Is(berth.RoleHeldRoom) {
			continue
		}
		i := slices.IndexFunc(p.PopulatorClaims, func(own cluster.PopulatorClaim) bool {
			c := p.Claims[r.Claim.UID]
			return c != nil && claims.Populates(own.Claim) == c.UID && claims.Class(own.Claim) == claims.Class(c)
		})
		if p.withdrawn(r) {
			p.undo([]*berth.Reservation{r}, Manager, berth.CauseWithdrawn, "")
		} else if i >= 0 {
			p.standIn(r, p.PopulatorClaims[i])
		}
	}
}

func (p *planner) standIn(r *berth.Reservation, own cluster.PopulatorClaim) {
	bytes, err := inventory.Of(p.plan.Ledger).Grow(r, claims.Bytes(own.Claim))
	if err != nil || own.Source.Refusal != nil {
		p.plan.WakeIn(lookAgain)
		return
	}
	if r.Fill = own.Source.Fill(); r.Fill != nil {
		p.apply(r, Copy, Manager)
	} else {
		p.apply(r, Populate, Manager)
	}
	r.Populates, r.Claim, r.AwaitsPopulator = r.Claim.UID, claims.Ref(own.Claim), false
	r.Bytes, r.Since = bytes, p.now()
}

package diagnosis

import (
	"cmp"
	"errors"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
)

// OfClaim says what is wrong with a claim that has a reservation.
func OfClaim(v cluster.Volume, seen Sightings) *berth.Cause {
	r := v.Reservation
	if v.Claim.DeletionTimestamp != nil {
		const message = "it was deleted, and goes when its pod stops; its volume %s is on %s (%s)"
		return Advise(berth.Because(berth.ReasonClaimDeleted, message, r.ID, r.Path, v.NodeName))
	}
	if why := cmp.Or(SourceIgnored(v.Claim, v.PV), Moving(v), Unreachable(v, seen), Unfilled(v)); why != nil {
		return Advise(why)
	}
	if r.State == berth.Reserved {
		return Advise(berth.Because(berth.ReasonProvisioning, "its volume is being made on %s (%s)", r.Path, v.NodeName))
	}
	if i := v.Node.Index(r.Disk); i >= 0 && v.Trouble(i) != "" {
		return Advise(berth.Because(berth.ReasonDiskUnavailable, "its disk %s on %s %s", r.Path, v.NodeName, v.Trouble(i)))
	}
	if where := v.Misplaced(r); where != "" {
		return Advise(berth.Because(berth.ReasonVolumeLost, "its volume %s %s", r.ID, where))
	}
	if v.Report(r.ID).State == berth.VolumeLost {
		const message = "its volume %s is no longer on its disk (%s, %s)"
		return Advise(berth.Because(berth.ReasonVolumeLost, message, r.ID, v.NodeName, r.Path))
	}
	return OfGrowth(v)
}

// Unreachable says why nothing sure is known of a reserved volume on its own node.
func Unreachable(v cluster.Volume, seen Sightings) *berth.Cause {
	switch moved := seen.Moved(v.Ledger, v.Reservation); {
	case v.AgentDown:
		// First, since the other disk could be a copy of one that is still here.
		return Advise(AgentsDown(v.NodeName))
	case moved != "" && cluster.NodeLost(v.Object):
		return Advise(berth.Because(berth.ReasonNodeLost, "the volume of claim %s %s", v.Claim.Name, moved))
	case moved != "":
		return Advise(berth.Because(berth.ReasonDiskMissing, "the volume of claim %s %s", v.Claim.Name, moved))
	case cluster.NodeLost(v.Object):
		return berth.Because(berth.ReasonNodeLost, "node %s, which has its data, is not ready or is gone", v.NodeName).
			Then("Bring the node back, or put its disk in another node of the pool and run this again.")
	default:
		return nil
	}
}

// OfGrowth says why a reserved volume does not get the size that its claim asks for.
func OfGrowth(v cluster.Volume) *berth.Cause {
	switch _, err := v.Grow(v.Reservation, claims.Bytes(v.Claim)); {
	case err == nil:
		return nil
	case errors.Is(err, inventory.ErrAgentBehind):
		return Advise(berth.Because(berth.ReasonAgentBehind, "the volume cannot grow yet: %v", err))
	case errors.Is(err, inventory.ErrBeyondDisk):
		return berth.Because(berth.ReasonInsufficientCapacity, "the volume can never grow that far on its disk: %v", err).
			Then("Lower the request, enlarge the disk, or set growth: Move on the pool.")
	default:
		return berth.Because(berth.ReasonInsufficientCapacity, "the volume cannot grow yet: %v", err).
			Then("It grows by itself when there is room; or lower the request.")
	}
}

// BeyondDisk reports whether a claim asks for more than its volume's disk could ever give.
func BeyondDisk(v cluster.Volume) bool {
	_, err := v.Grow(v.Reservation, claims.Bytes(v.Claim))
	return errors.Is(err, inventory.ErrBeyondDisk)
}

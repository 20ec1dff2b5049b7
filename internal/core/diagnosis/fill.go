package diagnosis

import (
	"fmt"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// Unfilled says why a claim's volume is not filled from its data source yet, or returns nil.
func Unfilled(v cluster.Volume) *berth.Cause {
	kind, name := claims.Source(v.Claim)
	switch r := v.Reservation; {
	case v.Hindrance != nil:
		return berth.Because(v.Hindrance.Reason, "claim %s: %s", v.Claim.Name, v.Hindrance.Message)
	case r == nil || v.Claim.Spec.VolumeName != "":
		return nil
	case r.AwaitsPopulator:
		return berth.Because(berth.ReasonFilling, "claim %s has its room on %s, and waits for the populator of %s",
			v.Claim.Name, v.NodeName, name)
	case r.Populates == v.Claim.UID:
		return berth.Because(berth.ReasonFilling, "claim %s is being filled by its populator", v.Claim.Name)
	case r.Fill == nil:
		return nil
	case r.Fill.RetryAt != nil:
		return berth.Because(berth.ReasonCopyFailed, "claim %s could not be filled from %s %s: %s. The next try is at %s",
			v.Claim.Name, kind, name, r.Fill.Failure, r.Fill.RetryAt.UTC().Format(time.RFC3339))
	default:
		return berth.Because(berth.ReasonFilling, "claim %s is being filled from %s %s", v.Claim.Name, kind, name)
	}
}

// FillProgress says how far the copy into a volume has come, given its source's node.
func FillProgress(source cluster.Machine, target *berth.Reservation) string {
	if source.Inventory == nil {
		return "its source's node has no ledger"
	}
	reader, read := source.Reading(target)
	switch {
	case reader == nil:
		return "it waits its turn at the source"
	case reader.Waiting != "":
		return reader.Waiting
	case reader.Phase != berth.MoveCopying:
		return "the source's pods are stopped for the last pass"
	case read.Passes > 0:
		return "all is copied, and what changes is copied again"
	default:
		return fmt.Sprintf("%s of %s is copied", bytesize.Down(read.CoveredBytes), bytesize.Down(read.TotalBytes))
	}
}

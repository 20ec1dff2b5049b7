package rollback

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/snapshots"
)

// Untaken names the snapshots of a claim that have been asked for, and are neither taken nor failed.
func Untaken(claim string, all []*snapshots.Snapshot) (names []string) {
	for _, s := range all {
		if ptr.Deref(s.Spec.Source.PersistentVolumeClaimName, "") == claim && snapshots.Pending(s) {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return names
}

// awaitSnapshots lets the snapshots that were asked for come first, since they are meant to keep the present
// data. Once one is being copied, the operation waits for that by itself, however long it takes.
func awaitSnapshots(m Member) error {
	for _, name := range m.Untaken {
		if !m.Reservation.Pinned() || !beingCopied(m, name) {
			return plan.Wait(fmt.Sprintf("snapshot %s of claim %s has not been taken yet, and is to hold the present "+
				"data; see kubectl describe volumesnapshot %[1]s, or delete it", name, m.Name))
		}
	}
	return nil
}

func beingCopied(m Member, snapshot string) bool {
	return len(cluster.Reservations(m.Targets, func(r *berth.Reservation) bool {
		return r.Snapshot != nil && r.Snapshot.Name == snapshot && r.Fill != nil && r.Fill.From.Volume == m.Reservation.ID
	})) > 0
}

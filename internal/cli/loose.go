package cli

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
)

// loose is a trashed or orphaned volume, as a reservation.
type loose struct {
	berth.Reservation
	node  string
	mount bool
	// damage says why it cannot be restored.
	damage string
}

func looseIn(inv *inventory.Inventory, id berth.VolumeID) (loose, error) {
	l := loose{node: inv.Node.Name}
	orphan := slices.IndexFunc(inv.Orphans, func(v berth.VolumeStatus) bool { return v.ID == id })
	switch r := inv.Reservation(id); {
	case r != nil && r.State != berth.Released:
		return l, fmt.Errorf("%s is not in the trash: it belongs to claim %s", id, r.Claim)
	case r != nil && (r.Release == nil || r.Release.Action != berth.ActionTrash):
		return l, fmt.Errorf("%s is being erased", id)
	case r != nil:
		l.Reservation = *r
	case orphan >= 0 && inv.Disk(inv.Orphans[orphan].Disk) != nil:
		o := inv.Orphans[orphan]
		d := inv.Disk(o.Disk)
		l.damage = o.Message
		l.Reservation = berth.Reservation{ID: id, Pool: d.Pool, Disk: d.ID, Path: d.Path, Bytes: o.Bytes, Claim: ptr.Deref(o.Claim, berth.ClaimRef{})}
	default:
		return l, fmt.Errorf("there is no trashed or orphaned volume %s; see kubectl berth volumes", id)
	}
	if d := inv.Disk(l.Disk); d != nil {
		l.mount = d.Type == berth.DiskMount
	}
	return l, nil
}

// findLoose checks every ID before anything is done with one.
func (s *snapshot) findLoose(ids []string) ([]loose, error) {
	var found []loose
	for _, text := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		id := berth.VolumeID(text)
		inv := inventory.Of(&berth.DiskLedger{})
		for _, m := range s.fleet {
			if m.Reservation(id) != nil || m.Report(id).ID == id {
				inv = m.Inventory
			}
		}
		l, err := looseIn(inv, id)
		if err != nil {
			return nil, err
		}
		// A ledger that is being rebuilt lists volumes as orphans until it has adopted them.
		if slices.ContainsFunc(s.pvs[id], func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == corev1.VolumeBound }) {
			return nil, fmt.Errorf("%s is bound to a claim", id)
		}
		found = append(found, l)
	}
	return found, nil
}

// supplant takes a loose volume off a ledger, if it still is loose, and puts a reservation in its place.
func supplant(inv *inventory.Inventory, id berth.VolumeID, by berth.Reservation) error {
	if _, err := looseIn(inv, id); err != nil {
		return err
	}
	spec := &inv.Ledger.Spec
	spec.Reservations = append(slices.DeleteFunc(spec.Reservations, func(r berth.Reservation) bool { return r.ID == id }), by)
	return nil
}

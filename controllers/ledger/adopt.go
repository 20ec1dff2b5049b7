package ledger

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/volumes"
)

// adopt puts every bound PersistentVolume on the books, whether or not its disk is in sight. That
// rebuilds a lost ledger, and follows a volume that was bound again by hand or from a backup.
func (d *decider) adopt() {
	entries := make(map[berth.VolumeID]int, len(d.spec.Reservations))
	for i, r := range d.spec.Reservations {
		entries[r.ID] = i
	}
	for _, id := range slices.Sorted(maps.Keys(d.byID)) {
		bound := slices.IndexFunc(d.byID[id], d.bound)
		i, listed := entries[id]
		switch {
		case bound >= 0 && listed:
			d.readopt(&d.spec.Reservations[i], d.byID[id][bound])
		case bound >= 0:
			if pv := d.byID[id][bound]; d.sure(pv.Name, claimOf(pv)) {
				d.spec.Reservations = append(d.spec.Reservations, d.adopted(pv))
			}
		}
	}
}

func (d *decider) bound(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeBound && d.claims[claimOf(pv).UID] != nil
}

func (d *decider) readopt(r *berth.Reservation, pv *corev1.PersistentVolume) {
	own := d.own(r)
	switch {
	case r.State == berth.Reserved, pv == own && claimOf(pv).UID == r.Claim.UID:
	case own != nil && own != pv && d.bound(own):
	case r.State == berth.Released && (r.Release == nil || r.Release.Action == berth.ActionErase):
	case d.sure(pv.Name, claimOf(pv)):
		r.State, r.Release, r.PV, r.Claim = berth.Committed, nil, pv.UID, claims.Ref(d.claims[claimOf(pv).UID])
	}
}

func (d *decider) adopted(pv *corev1.PersistentVolume) berth.Reservation {
	at, _ := volumes.Locate(pv)
	return berth.Reservation{
		ID: at.ID, State: berth.Committed, Since: d.now(), Pool: pv.Spec.StorageClassName, Disk: at.Disk, Path: at.Path,
		Bytes: pv.Spec.Capacity.Storage().Value(), Claim: claims.Ref(d.claims[claimOf(pv).UID]), PV: pv.UID,
		ReclaimPolicy: pv.Spec.PersistentVolumeReclaimPolicy, Revocable: pv.Annotations[berth.AnnotationRevocable] == "true",
	}
}

// sweep sees to the finalizers, and to PersistentVolumes that no reservation owns. None of it touches data.
func (d *decider) sweep() {
	owners := make(map[berth.VolumeID]*berth.Reservation, len(d.spec.Reservations))
	for i := range d.spec.Reservations {
		owners[d.spec.Reservations[i].ID] = &d.spec.Reservations[i]
	}
	for id, pvs := range d.byID {
		for _, pv := range pvs {
			held := slices.Contains(pv.Finalizers, berth.FinalizerRelease)
			switch r := owners[id]; {
			case r != nil && r.PV == pv.UID:
				if r.State == berth.Committed && !held && pv.DeletionTimestamp == nil {
					d.hold = append(d.hold, pv)
				}
			case pv.DeletionTimestamp != nil:
				if held && pv.Status.Phase != corev1.VolumeBound && d.sure(pv.Name, claimOf(pv)) {
					d.letGo = append(d.letGo, pv)
				}
			case r == nil && d.pointless(id, pv) && d.sure(pv.Name, claimOf(pv)):
				d.discard = append(d.discard, pv)
			}
		}
	}
}

// pointless reports whether a Released PersistentVolume points at nothing, on a disk that is in sight.
func (d *decider) pointless(id berth.VolumeID, pv *corev1.PersistentVolume) bool {
	at, _ := volumes.Locate(pv)
	disk, state := d.reported.Disk(at.Disk), d.reported.Report(id).State
	return pv.Status.Phase == corev1.VolumeReleased && d.world.ledger.Scanned() &&
		disk != nil && disk.State == berth.DiskHealthy && (state == "" || state == berth.VolumeGone)
}

package instance

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// nameOf is the volume's name in the task's spec.
func nameOf(v cluster.Volume) string { return v.Claim.Labels[berth.LabelVolume] }

func bound(v cluster.Volume) bool       { return v.Claim.Spec.VolumeName != "" }
func unbound(v cluster.Volume) bool     { return !bound(v) }
func terminating(v cluster.Volume) bool { return v.Claim.DeletionTimestamp != nil }
func restored(v cluster.Volume) bool    { return claims.Restored(v.Claim) }

// unplaced claims have no volume and no promise of one, and stand for no data, so deleting them loses nothing.
func unplaced(v cluster.Volume) bool {
	return unbound(v) && v.NodeName == "" && !restored(v) && !claims.FromBackup(v.Claim)
}

// copied volumes began as a clone, or have gone back to a snapshot.
func copied(v cluster.Volume) bool {
	return claims.Cloned(v.Claim) || (v.PV != nil && v.PV.Annotations[berth.AnnotationRollbacks] != "")
}

func requested(v cluster.Volume) int64 { return claims.Bytes(v.Claim) }

func granted(v cluster.Volume) int64 {
	switch {
	case v.Reservation != nil:
		return v.Reservation.Bytes
	case v.PV != nil:
		return v.PV.Spec.Capacity.Storage().Value()
	default:
		return 0
	}
}

// only returns the volumes that pass a test.
func only(volumes []cluster.Volume, test func(cluster.Volume) bool) []cluster.Volume {
	return slices.DeleteFunc(slices.Clone(volumes), func(v cluster.Volume) bool { return !test(v) })
}

// except returns the volumes whose names none of the others has.
func except(volumes, others []cluster.Volume) []cluster.Volume {
	return only(volumes, func(v cluster.Volume) bool { return !slices.ContainsFunc(others, named(nameOf(v))) })
}

func named(name string) func(cluster.Volume) bool {
	return func(v cluster.Volume) bool { return nameOf(v) == name }
}

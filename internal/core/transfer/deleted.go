package transfer

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/volumes"
)

// A clone or a snapshot names its source's claim, which may be deleted before the copy is made. The volume is
// then kept, and found through its PersistentVolume.

// askedInTime reports whether a request is from before a PersistentVolume's claim was deleted.
func askedInTime(asked metav1.Time, pv *corev1.PersistentVolume, now time.Time) bool {
	return !asked.After(volumes.ReleasedAt(pv, now))
}

// Awaiting lists the clones and snapshots that still need the volume of a deleted claim. The claims and snapshots
// are those of its namespace.
func Awaiting(
	pv *corev1.PersistentVolume, others []*corev1.PersistentVolumeClaim, all []*snapshots.Snapshot,
	pools map[string]cluster.Pool, now time.Time,
) (waiting []plan.Object) {
	source := pv.Spec.ClaimRef.Name
	for _, c := range others {
		kind, name := claims.Source(c)
		waits := c.Spec.VolumeName == "" && c.DeletionTimestamp == nil && askedInTime(c.CreationTimestamp, pv, now)
		if kind != claims.FromClaim || name != source || !waits {
			continue
		}
		if _, ours := cluster.PoolOf(pools, c); ours {
			waiting = append(waiting, c)
		}
	}
	for _, s := range all {
		names := ptr.Deref(s.Spec.Source.PersistentVolumeClaimName, "") == source
		if names && snapshots.Pending(s) && askedInTime(s.CreationTimestamp, pv, now) {
			waiting = append(waiting, s)
		}
	}
	return waiting
}

// ClaimWhenAsked finds the deleted claim that had a name when a request was made, or returns nil. The
// PersistentVolumes are those whose claims had that name and are gone.
func ClaimWhenAsked(asked metav1.Time, pvs []*corev1.PersistentVolume, now time.Time) *corev1.PersistentVolumeClaim {
	var first *corev1.PersistentVolume
	for _, pv := range pvs {
		if askedInTime(asked, pv, now) && (first == nil || pv.CreationTimestamp.Before(&first.CreationTimestamp)) {
			first = pv
		}
	}
	if first == nil {
		return nil
	}
	return DeletedClaim(first)
}

// DeletedClaim is as much of a claim as its PersistentVolume remembers.
func DeletedClaim(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	ref := pv.Spec.ClaimRef
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: pv.Name},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	}
}

// Unchanged refuses a source that is not the one from which a clone began. After a node is lost and forgotten, a
// StatefulSet makes an empty claim of the same name, and the first attempt may hold all that is left of the data.
func Unchanged(clone *corev1.PersistentVolumeClaim, source cluster.Source) cluster.Source {
	if began := claims.BeganFrom(clone); source.Refusal != nil || began == "" || began == source.Data {
		return source
	}
	kind, name := claims.Source(clone)
	return refused(berth.ReasonSourceNotReady, "the source that it began from is gone, and %s %s is now another; "+
		"kubectl berth volumes shows what is left of the first. To copy the new one, delete this claim and make it again",
		kind, name)
}

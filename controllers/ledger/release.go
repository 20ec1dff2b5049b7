package ledger

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/pools"
	"berth.dev/berth/internal/core/volumes"
)

// retentionCauses are the orders for which a task's volume skips the trash.
var retentionCauses = []berth.ReleaseCause{
	berth.CauseWhenFailed, berth.CauseWhenSucceeded, berth.CauseWhenScaled, berth.CauseWhenDeleted, berth.CauseWhenReplaced,
}

// release records a release. Nothing is erased without one.
func (d *decider) release(r *berth.Reservation, action berth.ReleaseAction, cause berth.ReleaseCause) {
	r.State, r.Since, r.Inspect = berth.Released, d.now(), ""
	r.Release = &berth.Release{Action: action, Cause: cause}
	fate := "is erased"
	switch after := pools.EraseAfter(d.pools[r.Pool].DiskPool); {
	case action == berth.ActionEraseIfEmpty:
		fate = "is erased if it is empty, and otherwise kept"
	case action == berth.ActionTrash && after == 0:
		r.Release.Action = berth.ActionErase
	case action == berth.ActionTrash:
		r.Release.EraseAt = &metav1.Time{Time: d.alarm.Now.Add(after + time.Second).Truncate(time.Second)}
		d.alarm.Due(r.Release.EraseAt.Time)
		fate = "can be had back with kubectl berth restore until " + r.Release.EraseAt.UTC().Format(time.RFC3339) + ", unless it is empty"
	}
	d.tellAdmin(r, corev1.EventTypeNormal, berth.ReasonReleased, fmt.Sprintf("was released (%s) and %s", cause, fate))
}

// own is the one PersistentVolume that can release a reservation, or nil.
func (d *decider) own(r *berth.Reservation) *corev1.PersistentVolume {
	for _, pv := range d.byID[r.ID] {
		if pv.UID == r.PV {
			return pv
		}
	}
	return nil
}

// follow takes each Committed and Released volume one step on.
func (d *decider) follow() {
	for _, group := range groups(d.spec, func(r *berth.Reservation) bool { return r.State == berth.Committed }) {
		lost := false
		for _, r := range group {
			if pv := d.own(r); pv != nil {
				d.followOwn(r, pv)
			} else {
				lost = d.followUnowned(r, lost)
			}
		}
	}
	for i := range d.spec.Reservations {
		if r := &d.spec.Reservations[i]; r.State == berth.Released && r.Release != nil {
			d.followReleased(r)
		}
	}
}

func (d *decider) followOwn(r *berth.Reservation, pv *corev1.PersistentVolume) {
	c := d.claims[r.Claim.UID]
	unclaimed := pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed
	// Retain protects data, and a start time-out gives back only what has none.
	order := berth.ReleaseCause(pv.Annotations[berth.AnnotationReleaseOrder])
	reclaimable := pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete || order == berth.CauseStartTimeout
	switch {
	case r.Revoked && !d.inUse[r.ID] && (c == nil || c.DeletionTimestamp != nil):
		d.release(r, berth.ActionErase, berth.CauseRevoked)
	case r.Revoked:
		// Nothing here watches for the pod to go.
		d.alarm.Due(d.alarm.Now.Add(time.Second))
	case unclaimed && reclaimable && claimOf(pv).UID == r.Claim.UID:
		if d.sure(pv.Name, r.Claim) && c == nil {
			d.releaseDeleted(r, order)
		}
	case pv.DeletionTimestamp != nil && pv.Status.Phase != corev1.VolumeBound:
		if !d.sure(pv.Name, r.Claim) {
			return
		}
		if c == nil {
			d.release(r, berth.ActionEraseIfEmpty, berth.CauseUnowned)
		}
		d.letGo = append(d.letGo, pv)
	case c != nil:
		r.Inspect = ""
		if token := c.Annotations[berth.AnnotationAbandonedBy]; len(token) <= 64 && !strings.HasPrefix(token, berth.StoppingPrefix) {
			r.Inspect = token
		}
	}
}

func (d *decider) releaseDeleted(r *berth.Reservation, order berth.ReleaseCause) {
	switch {
	case slices.Contains(retentionCauses, order):
		d.release(r, berth.ActionErase, order)
	case order == berth.CauseStartTimeout:
		d.release(r, berth.ActionEraseIfEmpty, order)
	case r.Ephemeral:
		d.release(r, berth.ActionErase, berth.CauseEphemeral)
	default:
		d.release(r, berth.ActionTrash, berth.CauseClaimDeleted)
	}
}

// followUnowned handles a Committed volume with no PersistentVolume of its own, and reports whether
// its group has lost the race for their names.
func (d *decider) followUnowned(r *berth.Reservation, groupLost bool) bool {
	name := volumes.Name(r.Claim.UID)
	c := d.claims[r.Claim.UID]
	if pv := d.pvs[name]; slices.Contains(d.byID[r.ID], pv) && claimOf(pv).UID == r.Claim.UID && (c != nil || madeAtCommit(pv, r)) {
		// Made for a claim that lives, or for this very commit, so it is not a stale copy from a backup.
		if d.sure(name, r.Claim) {
			r.PV = pv.UID
		}
		return groupLost
	}
	// What this plan commits needs no second look: the update proves the ledger current, and the
	// create proves the name free.
	if (!d.fresh[r.ID] || c == nil) && !d.sure(name, r.Claim) {
		return groupLost
	}
	switch {
	case c == nil:
		// Neither the claim's absence nor a stranger's PersistentVolume is an order to erase.
		d.release(r, berth.ActionEraseIfEmpty, berth.CauseUnowned)
	case d.pvs[name] != nil, c.Spec.VolumeName != "" && c.Spec.VolumeName != name, groupLost && r.PV == "":
		d.release(r, berth.ActionEraseIfEmpty, berth.CauseLostRace)
		return true
	default:
		d.publish = append(d.publish, r.ID)
	}
	return groupLost
}

// madeAtCommit recognizes a PersistentVolume whose UID a crash kept from being recorded. The API
// server dates a restored copy anew.
func madeAtCommit(pv *corev1.PersistentVolume, r *berth.Reservation) bool {
	return r.PV == "" && pv.CreationTimestamp.Sub(r.Since.Time).Abs() < time.Minute
}

func (d *decider) followReleased(r *berth.Reservation) {
	if at := r.Release.EraseAt; r.Release.Action == berth.ActionTrash && at != nil && d.alarm.Due(at.Time) {
		r.Release.Action = berth.ActionErase
	}
	if pv := d.own(r); pv != nil {
		// The reservation stays until its PersistentVolume is gone, so that nothing adopts that again.
		d.discard = append(d.discard, pv)
		return
	}
	switch state := d.reported.Report(r.ID).State; {
	case state == berth.VolumeGone:
		d.dropped[r.ID] = true
	case state == berth.VolumeKept && r.Release.Action == berth.ActionEraseIfEmpty:
		d.dropped[r.ID] = true
		d.tellAdmin(r, corev1.EventTypeWarning, berth.ReasonOrphaned, "holds data and has no owner. It is kept until kubectl berth restore or purge.")
	}
}

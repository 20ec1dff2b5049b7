package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/delay"
	"berth.dev/berth/internal/core/volumes"
)

const maxBackoff = 5 * time.Minute

// groups returns the reservations in a state, by the pod that they were made for, each group in
// claim-name order.
func groups(spec *berth.DiskLedgerSpec, keep func(*berth.Reservation) bool) [][]*berth.Reservation {
	var all [][]*berth.Reservation
	index := map[string]int{}
	for i := range spec.Reservations {
		r := &spec.Reservations[i]
		if !keep(r) {
			continue
		}
		key := cmp.Or(r.Group, string(r.ID))
		if _, seen := index[key]; !seen {
			index[key], all = len(all), append(all, nil)
		}
		all[index[key]] = append(all[index[key]], r)
	}
	for _, group := range all {
		slices.SortFunc(group, func(a, b *berth.Reservation) int { return cmp.Compare(a.Claim.Name, b.Claim.Name) })
	}
	return all
}

// commit moves each Reserved group on as a whole: to Committed once the agent has made every
// volume, or to Released.
func (d *decider) commit() {
	for _, group := range groups(d.spec, func(r *berth.Reservation) bool { return r.State == berth.Reserved }) {
		is := func(state berth.VolumeState) func(*berth.Reservation) bool {
			return func(r *berth.Reservation) bool { return d.reported.Report(r.ID).State == state }
		}
		unmade := func(r *berth.Reservation) bool { return !is(berth.VolumeMade)(r) }
		switch failed := slices.IndexFunc(group, is(berth.VolumeFailed)); {
		case failed >= 0:
			r := group[failed]
			d.backOff(r.Disk)
			d.undo(group, berth.CauseCreateFailed, fmt.Sprintf("the volume for claim %s could not be made on %s (%s): %s", r.Claim.Name, r.Path, d.name, d.reported.Report(r.ID).Message))
		case slices.ContainsFunc(group, d.withdrawn):
			d.undo(group, berth.CauseWithdrawn, "")
		case !slices.ContainsFunc(group, unmade):
			for _, r := range group {
				r.State, r.Since = berth.Committed, d.now()
				d.fresh[r.ID] = true
				d.spec.Backoffs = slices.DeleteFunc(d.spec.Backoffs, func(b berth.DiskBackoff) bool { return b.Disk == r.Disk && b.Until == nil })
			}
		case group[0].RestoreFrom == "" && d.alarm.Elapsed(group[0].Since.Time, d.timing.Create):
			d.undo(group, berth.CauseAgentSilent, fmt.Sprintf("the agent on %s did not make the volume within %s; check its pod", d.name, d.timing.Create))
		}
	}
}

// withdrawn reports whether a claim has gone, or gone elsewhere.
func (d *decider) withdrawn(r *berth.Reservation) bool {
	c := d.claims[r.Claim.UID]
	wanted := c != nil && c.DeletionTimestamp == nil && c.Spec.VolumeName == "" && (r.RestoreFrom != "" || claims.SelectedNode(c) == d.name)
	return !wanted && d.sure(volumes.Name(r.Claim.UID), r.Claim)
}

// undo releases volumes that no pod can have used. Should one hold anything after all, it is kept.
func (d *decider) undo(group []*berth.Reservation, cause berth.ReleaseCause, why string) {
	for _, r := range group {
		d.release(r, berth.ActionEraseIfEmpty, cause)
		if why != "" {
			d.tellClaim(r, corev1.EventTypeWarning, berth.ReasonProvisioningFailed, why+". The pod's reservations were released, and it is placed again.")
		}
	}
}

func (d *decider) backOff(disk string) {
	i := slices.IndexFunc(d.spec.Backoffs, func(b berth.DiskBackoff) bool { return b.Disk == disk })
	if i < 0 {
		i, d.spec.Backoffs = len(d.spec.Backoffs), append(d.spec.Backoffs, berth.DiskBackoff{Disk: disk})
	}
	if b := &d.spec.Backoffs[i]; b.Until == nil {
		b.Failures++
		until := d.alarm.Now.Add(delay.Backoff(b.Failures, d.timing.Backoff, maxBackoff) + time.Second)
		b.Until = &metav1.Time{Time: until.Truncate(time.Second)}
	}
}

func (d *decider) endBackoffs() {
	d.spec.Backoffs = slices.DeleteFunc(d.spec.Backoffs, func(b berth.DiskBackoff) bool { return d.reported.Disk(b.Disk) == nil })
	for i := range d.spec.Backoffs {
		if b := &d.spec.Backoffs[i]; b.Until != nil && d.alarm.Due(b.Until.Time) {
			b.Until = nil
		}
	}
}

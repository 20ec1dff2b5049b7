package lifecycle

import (
	"errors"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

// Drafts are the ledgers that one decision changes, each through the table.
type Drafts struct {
	// Ledgers are in the order in which they were first changed.
	Ledgers []*berth.DiskLedger
	// Forbidden holds the changes that the table refused. Nothing may be written if there is one.
	Forbidden error
}

func (d *Drafts) of(m cluster.Machine) *berth.DiskLedger {
	i := slices.IndexFunc(d.Ledgers, func(l *berth.DiskLedger) bool { return l.Name == m.Ledger.Name })
	if i < 0 {
		i, d.Ledgers = len(d.Ledgers), append(d.Ledgers, m.Ledger.DeepCopy())
	}
	return d.Ledgers[i]
}

// Change takes a reservation through the table, and returns it for further changes.
func (d *Drafts) Change(k cluster.Kept, event Event, by Actor) *berth.Reservation {
	all := d.of(k.Machine).Spec.Reservations
	r := &all[slices.IndexFunc(all, func(r berth.Reservation) bool { return r.ID == k.ID })]
	d.Forbidden = errors.Join(d.Forbidden, Apply(r, event, by))
	return r
}

// Add lists a reservation that has no state yet.
func (d *Drafts) Add(m cluster.Machine, r berth.Reservation, event Event) {
	d.Forbidden = errors.Join(d.Forbidden, Apply(&r, event, Manager))
	l := d.of(m)
	l.Spec.Reservations = append(l.Spec.Reservations, r)
}

package lifecycle

import (
	"errors"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// Drafts is a plan that changes ledgers, each through the table.
type Drafts struct {
	plan.Plan
	// Ledgers are those that its actions write, as it leaves them.
	Ledgers []*berth.DiskLedger
}

// Draft is a node's ledger as the plan leaves it. It is written where it is first changed, so the order of the
// changes is that of the writes.
func (d *Drafts) Draft(m cluster.Machine) *berth.DiskLedger {
	i := slices.IndexFunc(d.Ledgers, func(l *berth.DiskLedger) bool { return l.Name == m.Ledger.Name })
	if i < 0 {
		i, d.Ledgers = len(d.Ledgers), append(d.Ledgers, m.Ledger.DeepCopy())
		d.Do(plan.UpdateLedger{Ledger: d.Ledgers[i]})
	}
	return d.Ledgers[i]
}

// Change takes a reservation through the table, and returns it for further changes.
func (d *Drafts) Change(k cluster.Kept, event Event, by Actor) *berth.Reservation {
	all := d.Draft(k.Machine).Spec.Reservations
	r := &all[slices.IndexFunc(all, func(r berth.Reservation) bool { return r.ID == k.ID })]
	d.Forbidden = errors.Join(d.Forbidden, Apply(r, event, by))
	return r
}

// Add lists a reservation that has no state yet.
func (d *Drafts) Add(m cluster.Machine, r berth.Reservation, event Event, by Actor) {
	d.Forbidden = errors.Join(d.Forbidden, Apply(&r, event, by))
	l := d.Draft(m)
	l.Spec.Reservations = append(l.Spec.Reservations, r)
}

// Abandon goes with a volume that leaves the books with no release, so that its folder may still be on its disk.
func (d *Drafts) Abandon(m cluster.Machine, id berth.VolumeID) {
	l, report := d.Draft(m), m.Report(id)
	// Left in the last report, it would count as an orphan for as long as the disk or its agent is away.
	if report.ID == id && !slices.Contains(l.Spec.Forgotten, id) {
		l.Spec.Forgotten = append(l.Spec.Forgotten, id)
	}
	// The agent may have made or grown it, and died before it said so. No room is certain until it has looked again.
	// A missing disk admits nothing until then anyway.
	disk := m.Disk(m.DiskID(id))
	admits := disk != nil && disk.State != berth.DiskMissing
	if r := m.Reservation(id); r != nil && report.Bytes < r.Bytes && admits {
		l.Spec.Epoch = nextEpoch(l)
	}
}

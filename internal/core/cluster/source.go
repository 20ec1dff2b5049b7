package cluster

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
)

// Source is what a claim's volume can be filled from now, or else why it cannot. It is zero for a claim
// that is no clone.
type Source struct {
	Place berth.VolumePlace
	// Data is the source's DataKey.
	Data        string
	Consistency berth.Consistency
	// Reflinks says that a copy on the same disk shares its blocks.
	Reflinks bool
	// Bytes is the smallest claim that it can fill.
	Bytes int64
	// Footprint is what a copy of it takes.
	Footprint berth.Footprint
	Refusal   *berth.Cause
}

// Fill is the order to copy from the source, or nil if there is none.
func (s Source) Fill() *berth.Fill {
	if s.Place.Volume == "" {
		return nil
	}
	return &berth.Fill{From: s.Place, Data: s.Data, CopyTerms: berth.CopyTerms{Consistency: s.Consistency}}
}

// Near is the disk that a clone prefers, if any.
func (s Source) Near() string {
	if s.Reflinks {
		return s.Place.Disk
	}
	return ""
}

// PopulatorClaim is a populator's own claim, which has the volume of another while it is filled.
type PopulatorClaim struct {
	Claim  *corev1.PersistentVolumeClaim
	Source Source
}

// Place is where one of the node's reservations is.
func (m Machine) Place(r *berth.Reservation) berth.VolumePlace {
	return berth.VolumePlace{Node: m.Node.Name, Disk: r.Disk, Path: r.Path, Volume: r.ID}
}

// OutOfSight says why one of the node's volumes cannot be had, in words that follow its name, or returns "".
func (m Machine) OutOfSight(r *berth.Reservation) string {
	switch disk := m.Disk(r.Disk); {
	case NodeLost(m.Object):
		return fmt.Sprintf("is on node %s, which is not ready or is gone", m.Node.Name)
	case disk != nil && (disk.State == berth.DiskMissing || disk.State == berth.DiskHung):
		return fmt.Sprintf("is on a disk (%s, %s) that %s", m.Node.Name, r.Path, disk.Message)
	case m.Report(r.ID).State == berth.VolumeLost:
		return fmt.Sprintf("is no longer on its disk (%s, %s)", m.Node.Name, r.Path)
	default:
		return ""
	}
}

// Unreadable says why no copy can begin from one of the node's volumes, in the same way.
func (m Machine) Unreadable(r *berth.Reservation) string {
	switch away := m.OutOfSight(r); {
	case away != "":
		return away
	case Overlap(AskCopy, r) != nil:
		return "is being moved"
	case r.Revoked:
		return "is being revoked"
	case r.State != berth.Committed || m.Disk(r.Disk) == nil || m.Report(r.ID).State == "":
		return "is not complete yet"
	case m.CannotCopy() != "":
		return fmt.Sprintf("is on node %s, whose agent %s", m.Node.Name, m.CannotCopy())
	default:
		return ""
	}
}

// CannotCopy says why a node's agent can be no end of a new copy, in words that follow "its agent", or returns "".
func (m Machine) CannotCopy() string {
	switch {
	case m.AgentDown:
		return "is not running"
	case m.AgentBehind():
		return inventory.Behind
	case !m.Ledger.Status.Can(berth.CapabilityCopy):
		return "has no --copier-address"
	default:
		return ""
	}
}

// Kept is a reservation with its node.
type Kept struct {
	Machine
	*berth.Reservation
}

// At is where it is.
func (k Kept) At() berth.VolumePlace { return k.Place(k.Reservation) }

// Reservations lists those that pass a test, on the ledgers that can be relied on.
func Reservations(fleet []Machine, keep func(*berth.Reservation) bool) (found []Kept) {
	for _, m := range fleet {
		for i := range m.Ledger.Spec.Reservations {
			if r := &m.Ledger.Spec.Reservations[i]; keep(r) && m.Ledger.Authentic() {
				found = append(found, Kept{m, r})
			}
		}
	}
	return found
}

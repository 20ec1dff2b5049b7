package move

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

// Stray is a reservation whose disk is now somewhere else.
type Stray struct {
	*berth.Reservation
	// To has the volume's present ID.
	From, To berth.VolumePlace
}

// sightings lists where each disk is mounted now, by its ID. An agent that is down may have its disks still.
func (c *Cluster) sightings() map[string][]berth.VolumePlace {
	seen := map[string][]berth.VolumePlace{}
	for _, m := range c.Fleet {
		if cluster.NodeLost(m.Object) {
			continue
		}
		for _, d := range m.Ledger.Status.Disks {
			paths := d.FoundAt
			if d.State != berth.DiskMissing {
				paths = []string{d.Path}
			}
			for _, at := range paths {
				seen[d.ID] = append(seen[d.ID], berth.VolumePlace{Node: m.Node.Name, Disk: d.ID, Path: at})
			}
		}
	}
	return seen
}

// Strays lists the reservations whose disks have turned up on a node, or says why they cannot follow.
func (c *Cluster) Strays(ask *berth.NodeDisks) (strays []Stray, err error) {
	to, err := c.ledgerOf(ask.Node)
	if err != nil {
		return nil, err
	}
	asked := func(at berth.VolumePlace) bool {
		return at.Node == to.Node.Name && (ask.Disk == "" || ask.Disk == at.Disk || path.Clean(ask.Disk) == at.Path)
	}
	seen := c.sightings()
	for _, m := range c.Fleet {
		if !m.Ledger.Authentic() {
			continue
		}
		for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
			places := seen[r.Disk]
			i := slices.IndexFunc(places, asked)
			if i < 0 || (m.Node.Name == to.Node.Name && r.Path == places[i].Path) {
				continue
			}
			if len(places) > 1 {
				return nil, fmt.Errorf("disk %s is both %s and %s, so one is a copy; unmount the one that you do not want",
					r.Disk, places[0], places[1])
			}
			stray := Stray{r, m.Place(r), places[i]}
			stray.To.Volume = r.ID
			// One that the new node does not report has been restored there, or is not on the disk.
			if m.Node.Name == to.Node.Name || to.Report(r.ID).ID == r.ID {
				strays = append(strays, stray)
			}
		}
	}
	if !slices.ContainsFunc(strays, func(s Stray) bool { return s.State != berth.Released || s.From.Node == s.To.Node }) {
		return nil, fmt.Errorf("%s has no disk whose volumes are expected elsewhere; see kubectl berth disks -o wide",
			operation.NameDisks(ask))
	}
	return strays, c.checkStrays(strays, to)
}

func (c *Cluster) checkStrays(strays []Stray, to cluster.Machine) error {
	for _, s := range strays {
		switch disk := to.Disk(s.Disk); {
		case s.State == berth.Released:
		case s.Move != nil:
			return fmt.Errorf("claim %s %w", s.Claim, ErrMoving)
		case s.State != berth.Committed:
			return plan.Wait(fmt.Sprintf("claim %s has no volume yet", s.Claim))
		case disk.Pool != s.Pool:
			return fmt.Errorf("claim %s is of pool %q, and %s is in pool %q; mount the disk where a rule of %[2]q finds it",
				s.Claim, s.Pool, s.To, disk.Pool)
		}
	}
	if c.Unguarded != "" {
		return errors.New(c.Unguarded)
	}
	return cmp.Or(operation.AwaitUpgrade(to), serves(to))
}

// beginRelocation has each folder taken over under a new ID, out of reach of every order for the old one.
// From there it goes on as a move that has been given.
func (s *stepper) beginRelocation(ask *berth.NodeDisks) error {
	strays, err := s.Strays(ask)
	if err != nil {
		return err
	}
	to := s.machine(string(ask.Node))
	for _, stray := range strays {
		if stray.State == berth.Released || stray.Snapshot != nil {
			continue
		}
		p := &pair{ref: stray.Claim, source: stray.Reservation, claim: s.Claims[stray.Claim.UID], Passage: berth.Passage{
			Operation: s.UID, From: stray.From, To: stray.To, Hostname: to.Ledger.Spec.Hostname, Bytes: stray.Bytes,
			Relocation: true,
		}}
		for _, pv := range s.PVs {
			if pv.UID == stray.PV && volumes.At(pv, stray.From) {
				p.pv = pv
			}
		}
		if p.pv == nil {
			return plan.Wait(fmt.Sprintf("claim %s has no PersistentVolume yet", p.ref))
		}
		p.To.Volume = s.NewID()
		s.pairs = append(s.pairs, p)
	}
	s.mark()
	for _, p := range s.pairs {
		given := &berth.Move{Passage: p.Passage, Phase: berth.MoveGiven, Since: s.now(), Saved: volumes.Save(p.pv)}
		r := s.successor(p, given)
		r.RestoreFrom = p.From.Volume
		s.add(p.To.Node, r, lifecycle.Relocate)
	}
	s.relocateTrash(strays)
	s.dropRelocated()
	if len(s.pairs) == 0 {
		s.end(berth.ReasonDone, "no claim's volume was there; the trash and the snapshots are found again")
		return nil
	}
	s.progress().Phase = berth.MoveGiven
	s.say(berth.ReasonInProgress, "putting the disk's new place behind the claims")
	return nil
}

// relocateTrash keeps trash on its node's books. On another node it is an orphan. So is a snapshot, until
// its VolumeSnapshotContent has it adopted.
func (s *stepper) relocateTrash(strays []Stray) {
	for _, stray := range strays {
		switch {
		case stray.State != berth.Released && stray.Snapshot != nil:
			s.drop(stray.From, lifecycle.Forget)
		case stray.State != berth.Released:
		case stray.From.Node == stray.To.Node:
			s.change(stray.From, lifecycle.Relocate, lifecycle.Person).Path = stray.To.Path
		default:
			s.drop(stray.From, lifecycle.Forget)
		}
	}
}

// dropRelocated takes the old reservations off the books with no release, since they name the same folders.
func (s *stepper) dropRelocated() {
	for _, p := range s.pairs {
		if m := s.machine(p.From.Node); p.Relocation && m.Inventory != nil && m.Reservation(p.From.Volume) != nil {
			s.drop(p.From, lifecycle.Relocate)
		}
	}
}

func (s *stepper) drop(at berth.VolumePlace, event lifecycle.Event) {
	s.change(at, event, lifecycle.Person)
	spec := &s.draft(at.Node).Spec
	lifecycle.Prune(spec)
	// Left in the last report of a disk that has gone, it would count as an orphan there.
	if !slices.Contains(spec.Forgotten, at.Volume) {
		spec.Forgotten = append(spec.Forgotten, at.Volume)
	}
}

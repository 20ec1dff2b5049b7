package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

// finds are volumes that have turned up, with the node of the last.
type finds struct {
	node string
	ids  []string
}

func (f *finds) add(node string, id berth.VolumeID) {
	if !slices.Contains(f.ids, string(id)) {
		f.node, f.ids = node, append(f.ids, string(id))
	}
}

func (f *finds) restore() string {
	return "kubectl berth restore --to-task " + strings.Join(f.ids, " ")
}

// Search looks for the lost volumes among the fleet's orphans, as after a disk was moved or a node
// renamed, and for the copies that moves have left. If it finds any, the advice is to take them back.
func (l *Loss) Search(lost []cluster.Volume, fleet []cluster.Machine) {
	var same, renamed, left finds
	for _, m := range fleet {
		for _, v := range lost {
			at, placed := volumes.Locate(v.PV)
			for _, orphan := range m.Orphans {
				switch {
				case placed && at.ID == orphan.ID:
					same.add(m.Node.Name, orphan.ID)
				case !wasOf(orphan, v, placed):
				case v.Reservation != nil && v.Report(v.Reservation.ID).Generation > orphan.Generation:
					left.add(m.Node.Name, orphan.ID)
				default:
					renamed.add(m.Node.Name, orphan.ID)
				}
			}
			for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
				if r.Claim.UID == v.Claim.UID && r.LeftByMove() && r.Release.Action == berth.ActionTrash {
					left.add(m.Node.Name, r.ID)
				}
			}
		}
	}
	const putBack = "Its data is on %s: put the disk back, or run %s"
	switch {
	case len(same.ids) > 0 && !slices.ContainsFunc(lost, func(v cluster.Volume) bool { return v.Reservation == nil }):
		l.NextStep = fmt.Sprintf(putBack, same.node, "kubectl berth relocate "+same.node)
	case len(same.ids) > 0:
		l.NextStep = fmt.Sprintf(putBack, same.node, same.restore())
	case len(renamed.ids) > 0:
		l.NextStep = fmt.Sprintf(putBack, renamed.node, renamed.restore())
	case len(left.ids) > 0:
		l.NextStep = fmt.Sprintf("It resumes when its data is back. A move has left copies on %s, which lack all later "+
			"writes; kubectl berth volumes lists them, and restore --to-task takes the ones that you name", left.node)
	default:
		return
	}
	l.OutOfSight = false
}

// wasOf reports whether an orphan with another ID has held a claim's data. A name alone is enough where
// the claim has no volume to go by, or the orphan came of a move.
func wasOf(orphan berth.VolumeStatus, v cluster.Volume, placed bool) bool {
	c := orphan.Claim
	if c == nil || orphan.Partial || c.Namespace != v.Claim.Namespace || c.Name != v.Claim.Name {
		return false
	}
	return !placed || c.UID == v.Claim.UID || orphan.Lineage != ""
}

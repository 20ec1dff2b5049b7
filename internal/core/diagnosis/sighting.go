package diagnosis

import (
	"fmt"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
)

// Sighting is a place where an agent sees a disk.
type Sighting struct {
	node, path string
	inventory  *inventory.Inventory
}

func (s Sighting) String() string { return s.path + " on " + s.node }

// Sightings holds where each disk is seen now, by its ID.
type Sightings map[string][]Sighting

// reporting says whether a node's ledger describes the present.
func reporting(m cluster.Machine) bool { return !cluster.NodeLost(m.Object) && !m.AgentDown }

// Sight collects the reports of the agents that are running.
func Sight(fleet []cluster.Machine) Sightings {
	seen := Sightings{}
	for _, m := range fleet {
		if !reporting(m) {
			continue
		}
		for _, d := range cluster.Pointers(m.Ledger.Status.Disks) {
			if d.ID != "" && d.State != berth.DiskMissing {
				seen[d.ID] = append(seen[d.ID], Sighting{m.Node.Name, d.Path, m.Inventory})
			}
		}
	}
	return seen
}

// Copied says that a disk is seen in another place too, in words that follow its name, or returns "".
func (s Sightings) Copied(node string, d *berth.DiskStatus) string {
	seenHere := false
	var others []string
	for _, at := range s[d.ID] {
		if at.node == node && at.path == d.Path {
			seenHere = true
		} else {
			others = append(others, at.String())
		}
	}
	if !seenHere || len(others) == 0 {
		return ""
	}
	return fmt.Sprintf("has the same ID as %s, so one is a copy; unmount the one that you do not want", FirstFew(others))
}

// Moved says that a volume's disk is now seen only on another node, which is also how a renamed node
// looks. The words follow the volume's name, and are "" if it has not moved.
func (s Sightings) Moved(home *berth.DiskLedger, r *berth.Reservation) string {
	seen := s[r.Disk]
	atHome := slices.ContainsFunc(seen, func(at Sighting) bool { return at.node == home.Name })
	// Once it has been restored there it has another ID, and is not found.
	i := slices.IndexFunc(seen, func(at Sighting) bool { return at.inventory.Report(r.ID).ID == r.ID })
	if atHome || i < 0 {
		return ""
	}
	const message = "is on a disk that was on %s and is now %s; " +
		"put the disk or the node's name back, or run kubectl berth relocate %s"
	return fmt.Sprintf(message, home.Name, seen[i], seen[i].node)
}

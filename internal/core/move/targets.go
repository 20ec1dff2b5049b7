package move

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// targets lists the nodes to try: the volume's own, and then the others, emptiest first. Those that are busy
// come later. Those that its pod does not select come last, and serve only to say why nothing works.
func (c *Cluster) targets(ask *berth.MoveOperation, v volume) ([]cluster.Machine, error) {
	home := v.on.Node.Name
	if ask.ToNode != "" || ask.ToDisk != "" {
		m, err := c.ledgerOf(cmp.Or(ask.ToNode, berth.NodeName(home)))
		return []cluster.Machine{m}, err
	}
	filter := cluster.FilterFor(&c.successors([]volume{v})[0].Spec)
	var open, busy, unselected []cluster.Machine
	for _, m := range c.Fleet {
		switch {
		case m.Node.Name == home || !m.Ledger.Authentic():
		case !filter.Selects(m.Object):
			unselected = append(unselected, m)
		case !c.hasTurn(m, v.Reservation):
			busy = append(busy, m)
		default:
			open = append(open, m)
		}
	}
	own := []cluster.Machine{c.machine(home)}
	return slices.Concat(own, emptiestFirst(open, v.Pool), emptiestFirst(busy, v.Pool), unselected), nil
}

func emptiestFirst(fleet []cluster.Machine, pool string) []cluster.Machine {
	room := make(map[string]int64, len(fleet))
	for _, m := range fleet {
		room[m.Node.Name] = m.Node.Largest(pool).Firm
	}
	slices.SortStableFunc(fleet, func(a, b cluster.Machine) int {
		return cmp.Compare(room[b.Node.Name], room[a.Node.Name])
	})
	return fleet
}

// busy says that a node of a route has as many moves as it may.
func (c *Cluster) busy(route *Route) error {
	r := route.Legs[0].Source
	for _, m := range []cluster.Machine{route.From, route.To} {
		if !c.hasTurn(m, r) {
			return plan.Wait(fmt.Sprintf("%s is in as many moves as maxPerNode (%d) allows",
				m.Node.Name, c.limits(r).MaxPerNode))
		}
	}
	return nil
}

// hasTurn reports whether a node may be an end of one more move.
func (c *Cluster) hasTurn(m cluster.Machine, r *berth.Reservation) bool {
	return len(Operations(m.Ledger)) < c.limits(r).MaxPerNode
}

// Operations lists the moves that a ledger has a part in.
func Operations(l *berth.DiskLedger) (found []types.UID) {
	for i := range l.Spec.Reservations {
		if m := l.Spec.Reservations[i].Move; m != nil {
			found = append(found, m.Operation)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

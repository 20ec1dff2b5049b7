package route

import (
	"cmp"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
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
	own := []cluster.Machine{c.Machine(home)}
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

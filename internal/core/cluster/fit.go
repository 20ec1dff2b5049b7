package cluster

import (
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
)

// Candidates returns the disks of the nodes that a pod selects, or of the one node that already
// has its data. Those of a node that takes no pod now are closed, so that a refusal can say so.
func Candidates(fleet []Machine, filter *eligible.Filter, pinned string) []*placement.Node {
	nodes := make([]*placement.Node, 0, len(fleet))
	for _, m := range fleet {
		if (pinned != "" && m.Node.Name != pinned) || !filter.Selects(m.Object) {
			continue
		}
		node := m.Node
		if why := filter.Barred(m.Object); why != "" {
			node = node.Clone()
			for i := range node.Disks {
				node.Disks[i].Closed = "is on a node that " + why
			}
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// Fit returns the nodes whose disks hold the volumes together, or why there is none.
func Fit(nodes []*placement.Node, volumes []placement.Volume) ([]*placement.Node, *placement.Refusal) {
	fit, err := placement.Fitting(nodes, volumes)
	if err == nil {
		return fit, nil
	}
	refusal := placement.Explain(nodes, volumes, err)
	return nil, &refusal
}

package cluster

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/placement"
)

// Candidates returns the disks of the nodes that a pod selects, or of the one node that already
// has its data. Those of a node that takes no pod now are closed, so that a refusal can say so.
func Candidates(fleet []Machine, filter *NodeFilter, pinned string) []*placement.Node {
	nodes := make([]*placement.Node, 0, len(fleet))
	for _, m := range fleet {
		if (pinned != "" && m.Node.Name != pinned) || !filter.Selects(m.Object) {
			continue
		}
		switch why := filter.Barred(m.Object); {
		case why != "":
			nodes = append(nodes, closed(m.Node, "is on a node that "+why))
		case m.AgentDown:
			nodes = append(nodes, closed(m.Node, "is on a node whose agent is not running"))
		default:
			nodes = append(nodes, m.Node)
		}
	}
	return nodes
}

func closed(node *placement.Node, why string) *placement.Node {
	node = node.Clone()
	for i := range node.Disks {
		node.Disks[i].Closed, node.Disks[i].AwaitsUpgrade = why, false
	}
	return node
}

// Fit returns the nodes whose disks hold the volumes together, or why there is none.
func Fit(nodes []*placement.Node, volumes []placement.Volume) ([]*placement.Node, *berth.Cause) {
	fit, err := placement.Fitting(nodes, volumes)
	if err == nil {
		return fit, nil
	}
	refusal := placement.Explain(nodes, volumes, err)
	return nil, &refusal
}

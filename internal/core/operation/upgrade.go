package operation

import (
	"fmt"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/plan"
)

// AwaitUpgrade returns a Wait while a node's agent is behind the manager. A node that is lost may never be
// upgraded, so nothing waits for that.
func AwaitUpgrade(m cluster.Machine) error {
	if cluster.NodeLost(m.Object) || !m.AgentBehind() {
		return nil
	}
	return plan.Queued{Wait: plan.Wait(fmt.Sprintf("the agent on %s %s", m.Node.Name, inventory.Behind))}
}

package diagnosis

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

// ManagerOutage says that the manager is down, in words that follow its name, or returns "". Without
// the lease, which may be nil, it takes the word of the agents that are running.
func ManagerOutage(lease *coordinationv1.Lease, fleet []cluster.Machine, now time.Time) string {
	if lease != nil && lease.Spec.RenewTime != nil {
		renewed := lease.Spec.RenewTime.Time
		if now.Sub(renewed) < DownAfter {
			return ""
		}
		return "has not renewed its lease since " + renewed.UTC().Format(time.RFC3339)
	}
	for _, m := range fleet {
		ready := meta.FindStatusCondition(m.Ledger.Status.Conditions, berth.ConditionReady)
		if reporting(m) && ready != nil && ready.Reason == berth.ReasonManagerDown {
			return "has not renewed its lease, says the agent on " + m.Node.Name
		}
	}
	return ""
}

// ManagerDown is the answer to every question while the manager is down, given its ManagerOutage.
func ManagerDown(outage string) *berth.Cause {
	const message = "the manager %s, so every status may be old, and nothing is placed, restarted or released. " +
		"Running pods keep their data"
	return berth.Because(berth.ReasonManagerDown, message, outage).
		Then("Find out why its pod does not run: kubectl get pods -A -l " + LabelName + "=" + Name)
}

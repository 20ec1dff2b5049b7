package diagnosis

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

// DownAfter is how long the manager or an agent may be away, as in an upgrade, before it counts as down.
const DownAfter = time.Minute

// The labels of Berth's own pods.
const (
	LabelName      = "app.kubernetes.io/name"
	LabelComponent = "app.kubernetes.io/component"
	// Name is the value of LabelName.
	Name = "berth"
)

// Outages holds, for each ready node that has no ready agent, since when that is so.
type Outages map[string]time.Time

// Down reports whether a node's agent has been away for DownAfter.
func (o Outages) Down(node string, now time.Time) bool {
	since, away := o[node]
	return away && now.Sub(since) >= DownAfter
}

// AgentOutages reads Berth's own pods. Before is the last answer, or nil for a first look: a pod that
// is gone leaves no time behind, and one that is made again and again is always new.
func AgentOutages(before Outages, nodes []*corev1.Node, pods []*corev1.Pod, now time.Time) Outages {
	agents, inCluster := map[string][]*corev1.Pod{}, false
	for _, pod := range pods {
		switch pod.Labels[LabelComponent] {
		case "agent":
			agents[pod.Spec.NodeName] = append(agents[pod.Spec.NodeName], pod)
		case "manager":
			inCluster = true
		}
	}
	outages := Outages{}
	for _, node := range nodes {
		own := agents[node.Name]
		// Where the manager runs outside the cluster, as in development, so may the agents.
		if cluster.NodeLost(node) || slices.ContainsFunc(own, podReady) || (len(own) == 0 && !inCluster) {
			continue
		}
		since, known := before[node.Name]
		switch {
		case known:
		case before == nil && len(own) == 0:
			since = node.CreationTimestamp.Time
		default:
			since = now
		}
		for _, pod := range own {
			if t := unreadySince(pod); t.Before(since) {
				since = t
			}
		}
		outages[node.Name] = since
	}
	return outages
}

// Agentless reports whether the DaemonSet has passed over a node: there are agents, and none is there.
func Agentless(pods []*corev1.Pod) func(node string) bool {
	served := map[string]bool{}
	for _, pod := range pods {
		if pod.Labels[LabelComponent] == "agent" && pod.Spec.NodeName != "" {
			served[pod.Spec.NodeName] = true
		}
	}
	return func(node string) bool { return len(served) > 0 && !served[node] }
}

// PodCondition finds one of a pod's conditions. It is zero if there is none.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func podReady(pod *corev1.Pod) bool {
	return PodCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

func unreadySince(pod *corev1.Pod) time.Time {
	if t := PodCondition(pod, corev1.PodReady).LastTransitionTime; !t.IsZero() {
		return t.Time
	}
	return pod.CreationTimestamp.Time
}

// AgentsDown words the outage of the agents on some nodes. It says nothing of their data.
func AgentsDown(nodes ...string) *berth.Cause {
	return berth.Because(berth.ReasonAgentDown, "the agent on %s is not running, so what is known of the disks "+
		"there may be old, and no volume there is made, grown or erased. Pods keep their data. "+
		"See kubectl get pods -A -l %s=%s",
		FirstFew(nodes), LabelName, Name)
}

const awaitAgents = "If this lasts, see why the rollout of the DaemonSet berth-agent does not finish."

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

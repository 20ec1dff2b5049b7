package move

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/eligible"
)

// neighbourhood judges a node by the scheduler's hard rules that depend on other pods. Pods whose volumes
// are moving count where they will be.
type neighbourhood struct {
	node *corev1.Node
	// nodes are those that have a ledger. Pods elsewhere are not seen.
	nodes  map[string]*corev1.Node
	placed []placedPod
}

type placedPod struct {
	*corev1.Pod
	on *corev1.Node
}

func (c *Cluster) neighbourhood(leaving []*corev1.Pod, node *corev1.Node) *neighbourhood {
	n, heading := &neighbourhood{node: node, nodes: map[string]*corev1.Node{}}, c.heading()
	for _, m := range c.Fleet {
		if m.Object != nil {
			n.nodes[m.Node.Name] = m.Object
		}
	}
	for _, pod := range c.Pods {
		name, moves := pod.Spec.NodeName, false
		for _, claim := range claims.Of(pod) {
			if to := heading[pod.Namespace+"/"+claim]; to != "" {
				name, moves = to, true
			}
		}
		if on := n.nodes[name]; on != nil && (moves || !claims.Ended(pod)) && !slices.Contains(leaving, pod) {
			n.add(pod, on)
		}
	}
	return n
}

func (n *neighbourhood) add(pod *corev1.Pod, on *corev1.Node) {
	n.placed = append(n.placed, placedPod{pod, on})
}

func (n *neighbourhood) refuses(pod *corev1.Pod) string {
	return cmp.Or(n.lacks(pod), n.portTaken(pod), n.repels(pod), n.lacksCompany(pod), n.skews(pod))
}

func (n *neighbourhood) lacks(pod *corev1.Pod) string {
	free, needs := n.node.Status.Allocatable.DeepCopy(), requestsOf(pod)
	for _, other := range n.placed {
		if other.on.Name != n.node.Name {
			continue
		}
		for name, amount := range requestsOf(other.Pod) {
			if left, offered := free[name]; offered {
				left.Sub(amount)
				free[name] = left
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(needs)) {
		if need, left := needs[name], free[name]; !need.IsZero() && need.Cmp(left) > 0 {
			return fmt.Sprintf("it requests %s of %s, and %s is free", need.String(), name, left.String())
		}
	}
	return ""
}

func hostPorts(pod *corev1.Pod) (ports []string) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, p := range c.Ports {
			if p.HostPort != 0 {
				ports = append(ports, fmt.Sprintf("%d/%s", p.HostPort, cmp.Or(p.Protocol, corev1.ProtocolTCP)))
			}
		}
	}
	return ports
}

func (n *neighbourhood) portTaken(pod *corev1.Pod) string {
	for _, port := range hostPorts(pod) {
		taken := func(o placedPod) bool { return o.on.Name == n.node.Name && slices.Contains(hostPorts(o.Pod), port) }
		if slices.ContainsFunc(n.placed, taken) {
			return "its host port " + port + " is taken"
		}
	}
	return ""
}

func selects(s *metav1.LabelSelector, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(s)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}

// concerns reports whether one pod's term is about another. A namespace selector is taken to match all.
func concerns(term corev1.PodAffinityTerm, owner, other *corev1.Pod) bool {
	inNamespace := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
		(len(term.Namespaces) == 0 && owner.Namespace == other.Namespace)
	return inNamespace && selects(term.LabelSelector, other)
}

func (n *neighbourhood) near(other placedPod, key string) bool {
	domain, labelled := n.node.Labels[key]
	return labelled && other.on.Labels[key] == domain
}

func antiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

func (n *neighbourhood) repels(pod *corev1.Pod) string {
	for _, other := range n.placed {
		against := func(owner, subject *corev1.Pod) bool {
			return slices.ContainsFunc(antiAffinity(owner), func(term corev1.PodAffinityTerm) bool {
				return n.near(other, term.TopologyKey) && concerns(term, owner, subject)
			})
		}
		if against(pod, other.Pod) || against(other.Pod, pod) {
			return "pod anti-affinity keeps it from a pod there"
		}
	}
	return ""
}

func affinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

func (n *neighbourhood) lacksCompany(pod *corev1.Pod) string {
	for _, term := range affinity(pod) {
		wanted := func(other placedPod) bool { return concerns(term, pod, other.Pod) }
		beside := func(other placedPod) bool { return wanted(other) && n.near(other, term.TopologyKey) }
		// The first of a group that keeps together may go anywhere.
		first := concerns(term, pod, pod) && !slices.ContainsFunc(n.placed, wanted)
		if !first && !slices.ContainsFunc(n.placed, beside) {
			return "its pod affinity finds no pod there"
		}
	}
	return ""
}

func (n *neighbourhood) skews(pod *corev1.Pod) string {
	filter := eligible.For(&pod.Spec)
	for _, rule := range pod.Spec.TopologySpreadConstraints {
		if rule.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		counts := map[string]int32{}
		for _, node := range n.nodes {
			if domain, labelled := node.Labels[rule.TopologyKey]; labelled && filter.Selects(node) {
				counts[domain] = 0
			}
		}
		for _, other := range n.placed {
			domain := other.on.Labels[rule.TopologyKey]
			counted := other.Namespace == pod.Namespace && selects(rule.LabelSelector, other.Pod)
			if _, known := counts[domain]; known && counted {
				counts[domain]++
			}
		}
		here, known := counts[n.node.Labels[rule.TopologyKey]]
		if selects(rule.LabelSelector, pod) {
			here++
		}
		if !known || here-slices.Min(slices.Collect(maps.Values(counts))) > rule.MaxSkew {
			return "it would break its topology spread over " + rule.TopologyKey
		}
	}
	return ""
}

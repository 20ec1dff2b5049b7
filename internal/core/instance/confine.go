package instance

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/core/placement"
)

// confine keeps a pod to the nodes with room, by whichever list is shorter. Leaving nodes out lets in
// one that joins later, which spread cannot allow.
func (d *decider) confine(pod *corev1.Pod, withRoom []*placement.Node, f *fit) {
	// The scheduler weighs a pod's own spread only among the nodes that its affinity allows. Such a pod
	// finds room as any other workload's does.
	ownSpread := slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
	if ownSpread && len(d.spec.Spread) == 0 {
		return
	}
	var allowed, barred []string
	for _, m := range d.Fleet {
		fits := len(withRoom) > 0 && withRoom[0].Name == m.Node.Name
		if fits {
			withRoom = withRoom[1:]
		}
		switch hostname := m.Ledger.Spec.Hostname; {
		case hostname == "":
		case fits, ownSpread && m.Object != nil && f.want.spreads(m.Object):
			allowed = append(allowed, hostname)
		default:
			barred = append(barred, hostname)
		}
	}
	if len(barred) >= len(allowed) || len(d.spec.Spread) > 0 {
		requireHostnames(pod, corev1.NodeSelectorOpIn, allowed)
		return
	}
	// A ledger that outlived its node can have the hostname of a living one.
	barred = slices.DeleteFunc(barred, func(hostname string) bool { return slices.Contains(allowed, hostname) })
	requireHostnames(pod, corev1.NodeSelectorOpNotIn, barred)
}

func requireHostnames(pod *corev1.Pod, operator corev1.NodeSelectorOperator, hostnames []string) {
	if len(hostnames) == 0 {
		return
	}
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	affinity := cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	anywhere := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	required := cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, anywhere)
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{
			Key: corev1.LabelHostname, Operator: operator, Values: hostnames,
		})
	}
	affinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	pod.Spec.Affinity.NodeAffinity = affinity
}

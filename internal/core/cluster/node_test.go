package cluster

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestWhichNodesAPodMayUse(t *testing.T) {
	taint := func(effect corev1.TaintEffect) func(*corev1.PodSpec, *corev1.Node) {
		return func(_ *corev1.PodSpec, n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: effect}} }
	}
	type terms = []corev1.NodeSelectorRequirement
	require := func(term corev1.NodeSelectorTerm) func(*corev1.PodSpec, *corev1.Node) {
		return func(p *corev1.PodSpec, n *corev1.Node) {
			n.Labels = map[string]string{"zone": "a"}
			required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}, term}}
			p.Affinity = &corev1.Affinity{
				NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required},
			}
		}
	}
	is := func(key, value string) terms {
		return terms{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
	}
	const ruledOut = "its node selector or affinity rules out node n"
	for name, row := range map[string]struct {
		change        func(*corev1.PodSpec, *corev1.Node)
		allows        bool
		barred, never string
	}{
		"an idle node": {change: func(*corev1.PodSpec, *corev1.Node) {}, allows: true},
		"a soft taint": {change: taint(corev1.TaintEffectPreferNoSchedule), allows: true},
		"a hard taint": {change: taint(corev1.TaintEffectNoSchedule), barred: "has the taint gpu"},
		"a cordon": {change: func(_ *corev1.PodSpec, n *corev1.Node) {
			n.Spec.Unschedulable = true
		}, barred: "is cordoned"},
		"a tolerated cordon": {change: func(p *corev1.PodSpec, n *corev1.Node) {
			n.Spec.Unschedulable, p.Tolerations = true, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, allows: true},
		"an unreachable node": {change: func(_ *corev1.PodSpec, n *corev1.Node) {
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}, barred: "is not ready"},
		"a selector": {change: func(p *corev1.PodSpec, _ *corev1.Node) {
			p.NodeSelector = map[string]string{"zone": "b"}
		}, never: ruledOut},
		"affinity to its label": {change: require(corev1.NodeSelectorTerm{MatchExpressions: is("zone", "a")}), allows: true},
		"affinity to another label": {
			change: require(corev1.NodeSelectorTerm{MatchExpressions: is("zone", "b")}), never: ruledOut,
		},
		"affinity to its name": {
			change: require(corev1.NodeSelectorTerm{MatchFields: is("metadata.name", "n")}), allows: true,
		},
		"affinity to another name": {
			change: require(corev1.NodeSelectorTerm{MatchFields: is("metadata.name", "m")}), never: ruledOut,
		},
		"too much CPU": {change: func(p *corev1.PodSpec, _ *corev1.Node) {
			p.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("9")}
		}, allows: true, never: "it requests 9 of cpu, and node n has 8 in all"},
	} {
		t.Run(name, func(t *testing.T) {
			g, pod, node := NewWithT(t), &corev1.PodSpec{Containers: make([]corev1.Container, 1)}, &corev1.Node{}
			node.Name, node.Status.Allocatable = "n", corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")}
			row.change(pod, node)
			f := FilterFor(pod)
			g.Expect(f.Allows(node)).To(Equal(row.allows))
			g.Expect(f.Barred(node)).To(Equal(row.barred))
			g.Expect(f.Never(node)).To(Equal(row.never))
			g.Expect(f.Allows(nil)).To(BeFalse())
		})
	}
}

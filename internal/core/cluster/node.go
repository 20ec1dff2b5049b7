package cluster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/placement"
)

// NodeLost reports whether a node is gone or not ready.
func NodeLost(node *corev1.Node) bool {
	if node == nil {
		return true
	}
	for i := range node.Status.Conditions {
		if c := &node.Status.Conditions[i]; c.Type == corev1.NodeReady {
			return c.Status != corev1.ConditionTrue
		}
	}
	return false
}

// NodeFilter holds one pod's demands on a node.
type NodeFilter struct {
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
	requests    corev1.ResourceList
	classes     []*storagev1.StorageClass
	anyTaint    bool
	// byName says that the affinity looks at a node's name, and not only at its labels.
	byName bool
}

// FilterFor reads a pod's demands.
func FilterFor(spec *corev1.PodSpec) *NodeFilter {
	pod := &corev1.Pod{Spec: *spec}
	return &NodeFilter{
		affinity:    nodeaffinity.GetRequiredNodeAffinity(pod),
		tolerations: spec.Tolerations,
		requests:    resource.PodRequests(pod, resource.PodResourcesOptions{}),
		byName:      matchesFields(spec.Affinity),
	}
}

func matchesFields(a *corev1.Affinity) bool {
	if a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	terms := a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	return slices.ContainsFunc(terms, func(t corev1.NodeSelectorTerm) bool { return len(t.MatchFields) > 0 })
}

// Within returns a filter that also keeps to the allowedTopologies of some classes.
func (f *NodeFilter) Within(more ...*storagev1.StorageClass) *NodeFilter {
	narrower := *f
	narrower.classes = slices.Concat(f.classes, more)
	return &narrower
}

// Tolerant returns a filter that minds no taint. A cordon still bars a node.
func (f *NodeFilter) Tolerant() *NodeFilter {
	tolerant := *f
	tolerant.anyTaint = true
	return &tolerant
}

// Selects reports whether the pod's node selector and affinity, and its classes, allow the node.
func (f *NodeFilter) Selects(node *corev1.Node) bool {
	rulesOut := func(class *storagev1.StorageClass) bool { return !ClassAllows(class, node.Labels) }
	if node == nil || slices.ContainsFunc(f.classes, rulesOut) {
		return false
	}
	if !f.byName {
		// Kubernetes' matcher fills a map for each node that has a name, which is most of the cost of a search.
		node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: node.Labels}}
	}
	match, err := f.affinity.Match(node)
	return match && err == nil
}

var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// Barred says why a selected node takes no such pod now, in words that follow "node"; empty if it does.
func (f *NodeFilter) Barred(node *corev1.Node) string {
	if NodeLost(node) {
		return "is not ready"
	}
	if node.Spec.Unschedulable && !scheduling.TolerationsTolerateTaint(logr.Discard(), f.tolerations, &cordon, true) {
		return "is cordoned"
	}
	hard := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, f.tolerations, hard, true)
	if found && !f.anyTaint {
		return "has the taint " + taint.Key
	}
	return ""
}

// Allows reports whether the scheduler could put the pod on the node now, CPU and memory aside.
func (f *NodeFilter) Allows(node *corev1.Node) bool { return f.Selects(node) && f.Barred(node) == "" }

// Never says why the pod could not run on the node even if it were empty; empty if it could.
func (f *NodeFilter) Never(node *corev1.Node) string {
	if !f.Selects(node) {
		return "its node selector or affinity rules out node " + node.Name
	}
	var worst corev1.ResourceName
	for name, need := range f.requests {
		if need.Cmp(node.Status.Allocatable[name].DeepCopy()) > 0 && (worst == "" || name < worst) {
			worst = name
		}
	}
	if worst == "" {
		return ""
	}
	need, have := f.requests[worst], node.Status.Allocatable[worst]
	return fmt.Sprintf("it requests %s of %s, and node %s has %s in all", need.String(), worst, node.Name, have.String())
}

// RequireNodes adds to a pod's affinity that one of some terms must hold, if there are any.
func RequireNodes(spec *corev1.PodSpec, oneOf ...corev1.NodeSelectorTerm) {
	if len(oneOf) == 0 {
		return
	}
	spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
	a := spec.Affinity
	a.NodeAffinity = cmp.Or(a.NodeAffinity, &corev1.NodeAffinity{})
	anywhere := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	both := &corev1.NodeSelector{}
	for _, had := range cmp.Or(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, anywhere).NodeSelectorTerms {
		for _, added := range oneOf {
			both.NodeSelectorTerms = append(both.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(had.MatchExpressions, added.MatchExpressions), MatchFields: had.MatchFields,
			})
		}
	}
	a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = both
}

// RequireHostnames does so for a list of hostnames.
func RequireHostnames(spec *corev1.PodSpec, operator corev1.NodeSelectorOperator, hostnames []string) {
	if len(hostnames) > 0 {
		term := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: operator, Values: hostnames}
		RequireNodes(spec, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{term}})
	}
}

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

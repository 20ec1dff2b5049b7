package route

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Sample says how much of a cluster was read from the API server itself. To read all of it would make each
// move cost as much as the cluster is large.
//
// A sample has the pods, claims and tasks of the namespaces concerned, and every pod that keeps away from
// other namespaces' pods. Its fleet may be a cache's, but for the nodes that it names.
type Sample struct {
	// Nodes have their own ledgers, and all the pods that are on them or moving there.
	Nodes sets.Set[string]

	// missed are the other nodes that a decision has rested on.
	missed sets.Set[string]
	// tooSmall says that a decision has rested on what no further node would add.
	tooSmall bool
}

// relyOn notes the nodes that a decision rests on.
func (c *Cluster) relyOn(nodes ...string) {
	if c.Sample != nil {
		c.Sample.missed = c.Sample.missed.Union(sets.New(nodes...).Difference(c.Sample.Nodes))
	}
}

// RelyOnAll notes that a decision rests on the whole cluster.
func (c *Cluster) RelyOnAll() {
	if c.Sample != nil {
		c.Sample.tooSmall = true
	}
}

// checkSample voids a step that rests on more than was read.
func (s *Stepper) checkSample() {
	sample := s.Sample
	switch {
	case sample == nil:
		return
	case sample.tooSmall:
		s.Needs |= ReadEverything
	case len(sample.missed) > 0:
		s.Needs |= ReadNodes
		s.Nodes = sets.List(sample.missed)
	}
	sample.missed, sample.tooSmall = nil, false
}

// RepelsOtherNamespaces reports whether a pod's anti-affinity can be about pods outside its namespace.
func RepelsOtherNamespaces(pod *corev1.Pod) bool { return reachesOut(pod, antiAffinity(pod)) }

func reachesOut(pod *corev1.Pod, terms []corev1.PodAffinityTerm) bool {
	foreign := func(namespace string) bool { return namespace != pod.Namespace }
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return term.NamespaceSelector != nil || slices.ContainsFunc(term.Namespaces, foreign)
	})
}

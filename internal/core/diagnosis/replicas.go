package diagnosis

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
)

// Replica is one pod of a StatefulSet.
type Replica struct {
	Ordinal int64
	// Node is where the volumes that it has are, if it has any.
	Node    string
	Volumes []placement.Volume
}

func (r Replica) needsRoom() bool {
	return slices.ContainsFunc(r.Volumes, func(v placement.Volume) bool { return v.On == "" })
}

// Forecast is how a StatefulSet's replicas would fare together, CPU and memory aside.
type Forecast struct {
	// Fitting counts those that would get new volumes.
	Fitting int
	// Diagnosis, if set, is why Last would be the first to wait.
	Diagnosis *berth.Cause
	// Last is the last replica that was tried, and Nodes what it had to choose from.
	Last  Replica
	Nodes []*placement.Node
}

// ForecastReplicas gives each replica its volumes in turn, on a copy of the fleet. Those that have a
// node must come first.
func ForecastReplicas(fleet []cluster.Machine, template *corev1.PodTemplateSpec, replicas iter.Seq[Replica]) Forecast {
	nodes := cluster.Candidates(fleet, cluster.FilterFor(&template.Spec), "")
	for i := range nodes {
		nodes[i] = nodes[i].Clone()
	}
	apart := newAntiAffinity(fleet, template)
	var f Forecast
	for r := range replicas {
		if !r.needsRoom() {
			apart.occupy(r.Node)
			continue
		}
		f.Last, f.Nodes = r, nodes
		if r.Node != "" {
			f.Nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *placement.Node) bool { return n.Name != r.Node })
		}
		if !bookReplica(r, f.Nodes, apart) {
			f.Diagnosis = whyNoNode(r, f.Nodes)
			break
		}
		f.Fitting++
	}
	return f
}

func bookReplica(r Replica, nodes []*placement.Node, apart *antiAffinity) bool {
	for _, n := range nodes {
		if r.Node == "" && !apart.allows(n.Name) {
			continue
		}
		grants, err := placement.Place(n, r.Volumes)
		if err != nil {
			continue
		}
		for _, g := range grants {
			n.Book(g.Disk, g.Bytes, r.Volumes[g.Volume].Revocable)
		}
		apart.occupy(n.Name)
		return true
	}
	return false
}

func whyNoNode(r Replica, nodes []*placement.Node) *berth.Cause {
	if _, refusal := cluster.Fit(nodes, r.Volumes); refusal != nil {
		return Advise(refusal)
	}
	return berth.Because(berth.ReasonSpreadUnsatisfied, "the pods' anti-affinity rules out every node that has room").
		Then("Add a node, or make the anti-affinity a preference.")
}

// antiAffinity follows the required terms with which a template keeps its own pods apart.
type antiAffinity struct {
	// domains holds each node's topology domains, as key=value.
	domains  map[string][]string
	occupied sets.Set[string]
}

func newAntiAffinity(fleet []cluster.Machine, template *corev1.PodTemplateSpec) *antiAffinity {
	a := &antiAffinity{domains: map[string][]string{}, occupied: sets.New[string]()}
	affinity := template.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return a
	}
	for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		if err != nil || !selector.Matches(labels.Set(template.Labels)) {
			continue
		}
		for _, m := range fleet {
			if m.Object != nil && m.Object.Labels[term.TopologyKey] != "" {
				domain := term.TopologyKey + "=" + m.Object.Labels[term.TopologyKey]
				a.domains[m.Node.Name] = append(a.domains[m.Node.Name], domain)
			}
		}
	}
	return a
}

func (a *antiAffinity) allows(node string) bool { return !a.occupied.HasAny(a.domains[node]...) }
func (a *antiAffinity) occupy(node string)      { a.occupied.Insert(a.domains[node]...) }

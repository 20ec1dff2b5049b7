package move

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/kube/view"
)

// maxWidenings is how often a sample grows before everything is read. Each time, a target has fallen through.
const maxWidenings = 4

// readSample replaces the observation's cluster by a route.Sample that has the nodes which it has now.
func (r *reconciler) readSample(ctx context.Context, o *observation) (err error) {
	var nodes []string
	for _, m := range o.Fleet {
		nodes = append(nodes, m.Node.Name)
	}
	concerned, c := o.concerned(), route.NewCluster()
	c.Pools, c.Sample = o.Pools, &route.Sample{Nodes: sets.New[string]()}
	o.Cluster, o.namespaces = c, sets.New[string]()
	for namespace := range concerned {
		if err := r.addPodsOf(ctx, o, namespace); err != nil {
			return err
		}
		if err := r.View.AddNamespace(ctx, r.Live, c, namespace); err != nil {
			return err
		}
	}
	repelling, err := r.View.Repelling(ctx)
	if err != nil {
		return err
	}
	for _, pod := range repelling {
		if err := r.addPodsOf(ctx, o, pod.Namespace); err != nil {
			return err
		}
	}
	if c.Fleet, err = r.View.Fleet(ctx); err != nil {
		return err
	}
	return r.widen(ctx, o, nodes)
}

// concerned names the namespaces whose claims an operation may move.
func (o *observation) concerned() sets.Set[string] {
	if ask := o.Operation.Spec.Move; ask != nil {
		return sets.New(ask.Namespace)
	}
	namespaces := sets.New[string]()
	for _, m := range o.Fleet {
		for _, res := range cluster.Pointers(m.Ledger.Spec.Reservations) {
			namespaces.Insert(res.Claim.Namespace)
		}
	}
	return namespaces.Delete("")
}

// widen adds nodes to a sample.
func (r *reconciler) widen(ctx context.Context, o *observation, nodes []string) error {
	live := r.View.Through(r.Live)
	for _, name := range nodes {
		pods, err := view.PodsOn(ctx, r.Live, name)
		if err != nil {
			return err
		}
		known := func(pod *corev1.Pod) bool { return o.namespaces.Has(pod.Namespace) }
		o.Pods = append(o.Pods, slices.DeleteFunc(pods, known)...)
		m, err := live.Machine(ctx, name)
		if err != nil {
			return err
		}
		o.Sample.Nodes.Insert(name)
		o.Fleet = slices.DeleteFunc(o.Fleet, func(other cluster.Machine) bool { return other.Node.Name == name })
		if m.Inventory == nil {
			continue
		}
		// The fleet stays in the order of names, which settles ties between targets.
		i, _ := slices.BinarySearchFunc(o.Fleet, name, instance.ByName)
		o.Fleet = slices.Insert(o.Fleet, i, m)
		if err := r.addArriving(ctx, o, m); err != nil {
			return err
		}
	}
	return nil
}

// addArriving adds the pods that will follow their volumes to a node.
func (r *reconciler) addArriving(ctx context.Context, o *observation, m cluster.Machine) error {
	for _, res := range cluster.Pointers(m.Ledger.Spec.Reservations) {
		if res.Is(berth.RoleMoveTarget) {
			if err := r.addPodsOf(ctx, o, res.Claim.Namespace); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reconciler) addPodsOf(ctx context.Context, o *observation, namespace string) error {
	if o.namespaces.Has(namespace) {
		return nil
	}
	o.namespaces.Insert(namespace)
	return r.readPodsOf(ctx, o, namespace)
}

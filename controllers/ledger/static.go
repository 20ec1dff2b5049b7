package ledger

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/kube/view"
)

const (
	// byStaticHost indexes others' local PersistentVolumes by the hostname labels that they select.
	byStaticHost = "berth.static-host"
	// anyHost stands for a node affinity that does not go by hostname. It is no valid label value.
	anyHost = "*"
)

func staticHosts(o client.Object) (hosts []string) {
	pv := o.(*corev1.PersistentVolume)
	if lifecycle.StaticPath(pv) == "" {
		return nil
	}
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		i := slices.IndexFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
			return e.Key == corev1.LabelHostname && e.Operator == corev1.NodeSelectorOpIn
		})
		if i < 0 {
			return []string{anyHost}
		}
		hosts = append(hosts, term.MatchExpressions[i].Values...)
	}
	return hosts
}

// staticOn lists others' local PersistentVolumes that may be on a node.
func staticOn(in *view.Reading, node *corev1.Node) (pvs []*corev1.PersistentVolume) {
	if node == nil {
		return nil
	}
	for _, host := range []string{node.Labels[corev1.LabelHostname], anyHost} {
		pvs = append(pvs, view.All[corev1.PersistentVolume](in, client.MatchingFields{byStaticHost: host})...)
	}
	return pvs
}

func (r *reconciler) nodesOfStatic(ctx context.Context, o client.Object) (requests []reconcile.Request) {
	pv := o.(*corev1.PersistentVolume)
	if lifecycle.StaticPath(pv) == "" {
		return nil
	}
	nodes, _ := view.List[corev1.Node](ctx, r.View) // Reading a synced cache does not fail.
	for _, node := range nodes {
		if volume.CheckNodeAffinity(pv, node.Labels) == nil {
			requests = append(requests, view.Key("", node.Name))
		}
	}
	return requests
}

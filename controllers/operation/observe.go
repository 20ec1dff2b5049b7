package operation

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/view"
)

// observe reads what an operation acts on. Pools, pods and other nodes always come from the cache.
func (r *reconciler) observe(
	ctx context.Context, op *berth.VolumeOperation, earlier []*berth.VolumeOperation, readings plan.Readings,
) (*operation.World, error) {
	cached := r.View.Begin(ctx)
	in, nodes := cached, operation.Nodes(&op.Spec)
	if readings&plan.ReadLive != 0 {
		in = cached.Live()
	}
	own := func(m cluster.Machine) bool { return slices.Contains(nodes, m.Node.Name) }
	w := operation.NewWorld(append(slices.DeleteFunc(cached.Fleet(), own), in.Machines(nodes)...))
	w.Has, w.Earlier = readings, earlier
	if op.Spec.Cordon != nil {
		return w, in.Err()
	}
	w.Pools = cached.Pools()
	for _, namespace := range w.Namespaces(op) {
		inside := client.InNamespace(namespace)
		w.AddClaims(view.All[corev1.PersistentVolumeClaim](in, inside), view.All[corev1.Pod](cached, inside))
		w.AddTasks(view.All[berth.StatefulTask](in, inside))
	}
	readPVs(in, w, op)
	if ask := op.Spec.Import; ask != nil && op.Status.StartTime == nil {
		// The cache has no hostPath volumes.
		w.OnNode = in.PodsOn(string(ask.Node))
	}
	return w, in.Err()
}

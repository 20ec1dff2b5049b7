package operation

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/view"
)

// observe reads what an operation acts on. Pools, pods and other nodes always come from the cache.
func (r *reconciler) observe(
	ctx context.Context, op *berth.VolumeOperation, earlier []*berth.VolumeOperation, readings plan.Readings,
) (w *operation.World, err error) {
	var from client.Reader = r.View
	if readings&plan.ReadLive != 0 {
		from = r.Live
	}
	w = &operation.World{
		Has: readings, Earlier: earlier,
		PVs:    map[berth.VolumeID][]*corev1.PersistentVolume{},
		Claims: map[types.UID]*corev1.PersistentVolumeClaim{},
		Tasks:  map[types.NamespacedName]*berth.StatefulTask{},
		Users:  map[string][]*corev1.Pod{},
	}
	if w.Fleet, err = r.View.Fleet(ctx); err != nil {
		return nil, err
	}
	nodes := operation.Nodes(&op.Spec)
	own, err := view.New(from).Machines(ctx, nodes)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(w.Fleet, func(m cluster.Machine) bool { return slices.Contains(nodes, m.Node.Name) })
	w.Fleet = append(others, own...)
	if op.Spec.Cordon != nil {
		return w, nil
	}
	if w.Pools, err = r.View.Pools(ctx); err != nil {
		return nil, err
	}
	for _, namespace := range w.Namespaces(op) {
		if err := r.readNamespace(ctx, from, w, namespace); err != nil {
			return nil, err
		}
	}
	if err := r.readPVs(ctx, from, w, op); err != nil {
		return nil, err
	}
	if ask := op.Spec.Import; ask != nil && op.Status.StartTime == nil {
		// The cache has no hostPath volumes.
		if w.OnNode, err = view.PodsOn(ctx, r.Live, string(ask.Node)); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (r *reconciler) readNamespace(ctx context.Context, from client.Reader, w *operation.World, name string) error {
	pvcs, claimsErr := view.List[corev1.PersistentVolumeClaim](ctx, from, client.InNamespace(name))
	tasks, tasksErr := view.List[berth.StatefulTask](ctx, from, client.InNamespace(name))
	pods, podsErr := view.List[corev1.Pod](ctx, r.View, client.InNamespace(name))
	for _, c := range pvcs {
		w.Claims[c.UID] = c
	}
	for _, t := range tasks {
		w.Tasks[client.ObjectKeyFromObject(t)] = t
	}
	for _, pod := range pods {
		for _, claim := range claims.Of(pod) {
			w.Users[name+"/"+claim] = append(w.Users[name+"/"+claim], pod)
		}
	}
	return errors.Join(claimsErr, tasksErr, podsErr)
}

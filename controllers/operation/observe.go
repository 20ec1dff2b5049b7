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
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

// observe reads what an operation acts on from one reader. Pools, pods and other nodes always come
// from the cache.
func (r *reconciler) observe(
	ctx context.Context, from client.Reader, op *berth.VolumeOperation,
) (w *operation.World, err error) {
	w = &operation.World{
		PVs:    map[berth.VolumeID][]*corev1.PersistentVolume{},
		Claims: map[types.UID]*corev1.PersistentVolumeClaim{},
		Tasks:  map[types.NamespacedName]*berth.StatefulTask{},
		Users:  map[string][]*corev1.Pod{},
	}
	if w.Fleet, err = r.view.Fleet(ctx); err != nil {
		return nil, err
	}
	if err := readNodes(ctx, from, w, op); err != nil {
		return nil, err
	}
	if op.Spec.Cordon != nil {
		return w, readUnfinished(ctx, from, w)
	}
	if w.Pools, err = r.view.Pools(ctx); err != nil {
		return nil, err
	}
	for _, namespace := range w.Namespaces(op) {
		if err := r.readNamespace(ctx, from, w, namespace); err != nil {
			return nil, err
		}
	}
	if err := readPVs(ctx, from, w); err != nil {
		return nil, err
	}
	if ask := op.Spec.Import; ask != nil && op.Status.StartTime == nil {
		// The cache has no hostPath volumes.
		if w.OnNode, err = view.PodsOn(ctx, r.live, string(ask.Node)); err != nil {
			return nil, err
		}
	}
	// Again, or a busy ledger would always have changed by the time that it is written.
	return w, readNodes(ctx, from, w, op)
}

func readNodes(ctx context.Context, from client.Reader, w *operation.World, op *berth.VolumeOperation) error {
	for _, name := range operation.Nodes(&op.Spec) {
		node, err := view.Find[corev1.Node](ctx, from, "", name)
		if err != nil {
			return err
		}
		ledger, err := view.Find[berth.DiskLedger](ctx, from, "", name)
		if err != nil {
			return err
		}
		w.Fleet = slices.DeleteFunc(w.Fleet, func(m cluster.Machine) bool { return m.Node.Name == name })
		if ledger != nil {
			w.Fleet = append(w.Fleet, cluster.Machine{Inventory: inventory.Of(ledger), Object: node})
		}
	}
	return nil
}

func readUnfinished(ctx context.Context, from client.Reader, w *operation.World) error {
	var list berth.VolumeOperationList
	err := from.List(ctx, &list, client.UnsafeDisableDeepCopy)
	w.Unfinished = slices.DeleteFunc(cluster.Pointers(list.Items), operation.Finished)
	return err
}

func readPVs(ctx context.Context, from client.Reader, w *operation.World) error {
	var list corev1.PersistentVolumeList
	err := from.List(ctx, &list, client.UnsafeDisableDeepCopy)
	for _, pv := range cluster.Pointers(list.Items) {
		if at, ours := volumes.Locate(pv); ours {
			w.PVs[at.ID] = append(w.PVs[at.ID], pv)
		} else if lifecycle.StaticPath(pv) != "" {
			w.Static = append(w.Static, pv)
		} else if pv.Spec.HostPath != nil {
			w.Roaming = append(w.Roaming, pv)
		}
	}
	return err
}

func (r *reconciler) readNamespace(ctx context.Context, from client.Reader, w *operation.World, name string) error {
	var (
		pvcs  corev1.PersistentVolumeClaimList
		tasks berth.StatefulTaskList
		pods  corev1.PodList
	)
	in := []client.ListOption{client.InNamespace(name), client.UnsafeDisableDeepCopy}
	err := errors.Join(from.List(ctx, &pvcs, in...), from.List(ctx, &tasks, in...), r.view.List(ctx, &pods, in...))
	for _, c := range cluster.Pointers(pvcs.Items) {
		w.Claims[c.UID] = c
	}
	for _, t := range cluster.Pointers(tasks.Items) {
		w.Tasks[client.ObjectKeyFromObject(t)] = t
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		for _, claim := range claims.Of(pod) {
			w.Users[name+"/"+claim] = append(w.Users[name+"/"+claim], pod)
		}
	}
	return err
}

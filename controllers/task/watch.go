package task

import (
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/kube/view"
)

// The reads in this file are of a synced cache, which does not fail.

func (r *reconciler) watch(b *builder.Builder) *builder.Builder {
	byLabel := handler.EnqueueRequestsFromMapFunc(taskOf)
	waiting := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return r.queue.wake(nil, true) })
	return b.For(&berth.StatefulTask{}).
		Watches(&corev1.Pod{}, byLabel).
		Watches(&corev1.PersistentVolumeClaim{}, byLabel).
		Watches(&corev1.Service{}, byLabel).
		Watches(&policyv1.PodDisruptionBudget{}, byLabel).
		Watches(&appsv1.ControllerRevision{}, byLabel).
		Watches(&corev1.PersistentVolume{}, handler.EnqueueRequestsFromMapFunc(r.taskOfVolume)).
		Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.tasksInEnding)).
		Watches(&berth.DiskLedger{}, view.Changes(0, r.ledgerChanged)).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(r.nodeChanged), builder.WithPredicates(view.NodeChanged)).
		Watches(&berth.DiskPool{}, view.Changes(0, r.poolChanged)).
		Watches(&storagev1.StorageClass{}, waiting).
		Watches(&schedulingv1.PriorityClass{}, waiting)
}

func taskOf(_ context.Context, o client.Object) []reconcile.Request {
	if name := o.GetLabels()[berth.LabelTask]; name != "" {
		return []reconcile.Request{view.Key(o.GetNamespace(), name)}
	}
	return nil
}

func (r *reconciler) taskOfVolume(ctx context.Context, o client.Object) []reconcile.Request {
	if ref := o.(*corev1.PersistentVolume).Spec.ClaimRef; ref != nil {
		if c, _ := view.Find[corev1.PersistentVolumeClaim](ctx, r.view, ref.Namespace, ref.Name); c != nil {
			return taskOf(ctx, c)
		}
	}
	return nil
}

func (r *reconciler) tasksInEnding(ctx context.Context, namespace client.Object) (requests []reconcile.Request) {
	var pods corev1.PodList
	if namespace.GetDeletionTimestamp() != nil {
		_ = r.view.List(ctx, &pods, client.InNamespace(namespace.GetName()), client.HasLabels{berth.LabelTask}, client.UnsafeDisableDeepCopy)
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		requests = append(requests, taskOf(ctx, pod)...)
	}
	return requests
}

func (r *reconciler) poolChanged(_ context.Context, before, after *berth.DiskPool) []reconcile.Request {
	if before != nil && after != nil && before.Generation == after.Generation && (cluster.Pool{DiskPool: before}).Discovering() == (cluster.Pool{DiskPool: after}).Discovering() {
		return nil
	}
	return r.queue.wake(nil, true)
}

func (r *reconciler) nodeChanged(ctx context.Context, node client.Object) (requests []reconcile.Request) {
	r.fleet.touch(node.GetName())
	m, _ := r.fleet.read(ctx, node.GetName())
	if m.Inventory == nil {
		return nil
	}
	for _, res := range cluster.Pointers(m.Ledger.Spec.Reservations) {
		requests = appendTask(requests, &res.Claim)
	}
	return append(requests, r.queue.wake(&m, false)...)
}

func appendTask(requests []reconcile.Request, c *berth.ClaimRef) []reconcile.Request {
	if c == nil || c.Task == "" {
		return requests
	}
	return append(requests, view.Key(c.Namespace, c.Task))
}

// ledgerChanged requests only the tasks that a change concerns, since a ledger changes with every
// volume on its node.
func (r *reconciler) ledgerChanged(ctx context.Context, before, after *berth.DiskLedger) (requests []reconcile.Request) {
	was, is := inventory.Of(&berth.DiskLedger{}), inventory.Of(&berth.DiskLedger{})
	if before != nil {
		was = r.view.Of(before)
		r.fleet.touch(before.Name)
	}
	if after != nil {
		is = r.view.Of(after)
		r.fleet.touch(after.Name)
	}
	grew := roomGrew(was.Node, is.Node)
	everyone := grew || !equality.Semantic.DeepEqual(was.Ledger.Status.Disks, is.Ledger.Status.Disks)
	for _, side := range [][2]*inventory.Inventory{{was, is}, {is, was}} {
		this, other := side[0], side[1]
		for _, res := range cluster.Pointers(this.Ledger.Spec.Reservations) {
			twin := other.Reservation(res.ID)
			if everyone || twin == nil || twin.State != res.State || twin.Bytes != res.Bytes || twin.PV != res.PV || twin.Revoked != res.Revoked || differs(this.Report(res.ID), other.Report(res.ID)) {
				requests = appendTask(requests, &res.Claim)
			}
		}
		for _, o := range this.Orphans {
			if !slices.ContainsFunc(other.Orphans, func(x berth.VolumeStatus) bool { return x.ID == o.ID }) {
				requests = appendTask(requests, o.Claim)
			}
		}
	}
	if !grew {
		return append(requests, r.queue.wake(nil, false)...)
	}
	node, _ := view.Find[corev1.Node](ctx, r.view, "", is.Node.Name)
	return append(r.queue.wake(&cluster.Machine{Inventory: is, Object: node}, false), requests...)
}

func differs(a, b berth.VolumeStatus) bool {
	return a.State != b.State || a.OverSize != b.OverSize || a.Inspected != b.Inspected
}

func roomGrew(was, is *placement.Node) bool {
	for i := range is.Disks {
		now := &is.Disks[i]
		j := was.Index(now.ID)
		if j < 0 {
			return true
		}
		then := &was.Disks[j]
		before, after := was.Offer(then), is.Offer(now)
		if after.Firm > before.Firm || after.Revocable > before.Revocable || is.Room(now).Firm > was.Room(then).Firm ||
			now.Pool != then.Pool || now.Type != then.Type || !maps.Equal(now.Labels, then.Labels) {
			return true
		}
	}
	return false
}

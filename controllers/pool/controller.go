// Package pool keeps each DiskPool's StorageClass, finalizer and status.
package pool

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=berth.dev,resources=diskpools,verbs=list;watch;patch
// +kubebuilder:rbac:groups=berth.dev,resources=diskpools/status,verbs=update
// +kubebuilder:rbac:groups=storage.k8s.io,resources=storageclasses,verbs=list;watch;create;delete

type reconciler struct {
	client client.Client
	live   *view.View
	view   *view.View
	events events.EventRecorder
}

// Setup adds the controller to a manager. A pool's status follows its ledgers at most once per settle.
func Setup(mgr ctrl.Manager, v *view.View, settle time.Duration) error {
	r := &reconciler{mgr.GetClient(), view.New(mgr.GetAPIReader()), v, mgr.GetEventRecorder("berth")}
	return ctrl.NewControllerManagedBy(mgr).Named("pool").
		For(&berth.DiskPool{}).
		Watches(&storagev1.StorageClass{}, &handler.EnqueueRequestForObject{}).
		Watches(&berth.DiskLedger{}, view.Changes(settle, r.everyPool)).
		Watches(&corev1.Node{}, view.Changes(settle, r.everyPool), builder.WithPredicates(view.NodeChanged)).
		WithOptions(retry.Controller(1, time.Minute)).
		Complete(r)
}

func (r *reconciler) everyPool(ctx context.Context, _, _ client.Object) (requests []reconcile.Request) {
	pools, _ := r.view.Pools(ctx) // Reading a synced cache does not fail.
	for name := range pools {
		requests = append(requests, view.Key("", name))
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	pools, err := r.view.Pools(ctx)
	pool, exists := pools[req.Name]
	if err != nil || !exists {
		return ctrl.Result{}, err
	}
	fleet, err := r.view.Fleet(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	var nodes corev1.NodeList
	if err := r.view.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	pool.DiskPool = pool.DeepCopy()
	if done, err := r.keepFinalizer(ctx, pool.DiskPool, fleet); done || err != nil {
		return retry.Result(0, err)
	}
	if err := r.keepClass(ctx, pool); err != nil {
		return retry.Result(0, err)
	}
	return retry.Result(0, r.report(ctx, pool.DiskPool, summarize(pool, fleet, nodes.Items)))
}

// keepFinalizer reports true once the pool is free to go.
func (r *reconciler) keepFinalizer(ctx context.Context, p *berth.DiskPool, fleet []cluster.Machine) (bool, error) {
	if p.DeletionTimestamp == nil {
		if base := p.DeepCopy(); controllerutil.AddFinalizer(p, berth.FinalizerVolumes) {
			return false, r.client.Patch(ctx, p, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
		}
		return false, nil
	}
	if len(holders(p.Name, fleet)) > 0 {
		return false, nil
	}
	// The cache may not have the latest reservation yet. When it does, the pool is reconciled again.
	if fleet, err := r.live.Fleet(ctx); err != nil || len(holders(p.Name, fleet)) > 0 {
		return true, err
	}
	return true, client.IgnoreNotFound(write.Patch(ctx, r.client, p, func(p *berth.DiskPool) { controllerutil.RemoveFinalizer(p, berth.FinalizerVolumes) }))
}

func (r *reconciler) keepClass(ctx context.Context, pool cluster.Pool) error {
	want := &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: pool.Name, OwnerReferences: []metav1.OwnerReference{pool.Reference()}},
		Provisioner:          berth.Provisioner,
		ReclaimPolicy:        ptr.To(cmp.Or(pool.Spec.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)),
		VolumeBindingMode:    ptr.To(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: ptr.To(true),
	}
	if have := pool.Class; have != nil {
		same := ptr.Equal(have.ReclaimPolicy, want.ReclaimPolicy) && ptr.Equal(have.VolumeBindingMode, want.VolumeBindingMode) &&
			ptr.Equal(have.AllowVolumeExpansion, want.AllowVolumeExpansion)
		if same || !cluster.Ours(have) {
			return nil
		}
		// These fields cannot be changed in place. The annotations may mark it as the default class.
		want.Labels, want.Annotations = have.DeepCopy().Labels, have.DeepCopy().Annotations
		if err := write.Delete(ctx, r.client, have); err != nil {
			return fmt.Errorf("replacing the StorageClass: %w", err)
		}
	} else if pool.DeletionTimestamp != nil {
		return nil
	}
	return r.client.Create(ctx, want)
}

func (r *reconciler) report(ctx context.Context, p *berth.DiskPool, status berth.DiskPoolStatus) error {
	if equality.Semantic.DeepEqual(p.Status, status) {
		return nil
	}
	before := meta.FindStatusCondition(p.Status.Conditions, berth.ConditionReady)
	p.Status = *status.DeepCopy()
	if err := r.client.Status().Update(ctx, p); err != nil {
		return client.IgnoreNotFound(err)
	}
	now := meta.FindStatusCondition(status.Conditions, berth.ConditionReady)
	if now.Reason != berth.ReasonDiscovering && (before == nil || before.Reason != now.Reason) {
		eventType := corev1.EventTypeWarning
		if now.Status == metav1.ConditionTrue {
			eventType = corev1.EventTypeNormal
		}
		write.Event(r.events, notice.Notice{Regarding: p, Type: eventType, Reason: now.Reason, Message: now.Message})
	}
	return nil
}

// Package veleromark keeps the provisioner that a PersistentVolume names in step with its pool's velero.
package veleromark

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=list;watch;patch

type reconciler struct{ client client.Client }

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager) error {
	r := &reconciler{mgr.GetClient()}
	return ctrl.NewControllerManagedBy(mgr).Named("veleromark").
		For(&corev1.PersistentVolume{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&berth.DiskPool{}, handler.EnqueueRequestsFromMapFunc(r.misnamed),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(retry.Controller(1, 5*time.Minute)).
		Complete(r)
}

func misnamed(pv *corev1.PersistentVolume, pool *berth.DiskPool) bool {
	return volumes.Pool(pv) == pool.Name && volumes.Provisioned(pv) &&
		pv.Annotations[volume.AnnDynamicallyProvisioned] != volumes.ProvisionerIn(pool)
}

func (r *reconciler) misnamed(ctx context.Context, pool client.Object) (requests []reconcile.Request) {
	var all corev1.PersistentVolumeList
	_ = r.client.List(ctx, &all, client.UnsafeDisableDeepCopy) // Reading a synced cache does not fail.
	for i := range all.Items {
		if misnamed(&all.Items[i], pool.(*berth.DiskPool)) {
			requests = append(requests, view.Key("", all.Items[i].Name))
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	pv, err := view.Find[corev1.PersistentVolume](ctx, r.client, "", req.Name)
	if pv == nil {
		return ctrl.Result{}, err
	}
	pool, err := view.Find[berth.DiskPool](ctx, r.client, "", volumes.Pool(pv))
	if pool == nil || !misnamed(pv, pool) {
		return ctrl.Result{}, err
	}
	name := map[string]string{volume.AnnDynamicallyProvisioned: volumes.ProvisionerIn(pool)}
	return retry.Result(0, client.IgnoreNotFound(write.Annotate(ctx, r.client, pv, name)))
}

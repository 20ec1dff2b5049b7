// Package uninstall tells the chart's pre-delete hook when no pod would be left waiting for Berth.
package uninstall

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=batch,resources=jobs,resourceNames=berth-uninstall,verbs=list;watch;patch,namespace=berth-system

const pollEvery = 500 * time.Millisecond

type reconciler struct {
	client client.Client
	live   client.Reader
	view   *view.View
}

// Setup adds the controller to a manager, whose cache has no Job but the hook.
func Setup(mgr ctrl.Manager, v *view.View) error {
	return ctrl.NewControllerManagedBy(mgr).Named("uninstall").
		For(&batchv1.Job{}).
		WithOptions(retry.Controller(1, time.Second)).
		Complete(&reconciler{mgr.GetClient(), mgr.GetAPIReader(), v})
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	hook, err := r.view.UninstallHook(ctx)
	if hook == nil {
		return ctrl.Result{}, err
	}
	w, err := r.observe(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	if word := operation.UninstallWord(hook, w); word != hook.Annotations[operation.UninstallAnnotation] {
		log.FromContext(ctx).Info("Berth is being uninstalled", "state", word)
		err = write.Annotate(ctx, r.client, hook, map[string]string{operation.UninstallAnnotation: word})
	}
	return retry.Result(pollEvery, client.IgnoreNotFound(err))
}

// observe takes the ledgers from the API server, since the cache may lack a move that has just begun.
func (r *reconciler) observe(ctx context.Context) (*operation.UninstallWorld, error) {
	var (
		operations berth.VolumeOperationList
		claims     corev1.PersistentVolumeClaimList
		pvs        corev1.PersistentVolumeList
		pods       corev1.PodList
	)
	fleet, err := r.view.Through(r.live).Fleet(ctx)
	for _, list := range []client.ObjectList{&operations, &claims, &pvs, &pods} {
		err = errors.Join(err, r.view.List(ctx, list, client.UnsafeDisableDeepCopy))
	}
	return &operation.UninstallWorld{
		Fleet: fleet, Operations: cluster.Pointers(operations.Items), Claims: cluster.Pointers(claims.Items),
		PVs: cluster.Pointers(pvs.Items), Pods: cluster.Pointers(pods.Items),
	}, err
}

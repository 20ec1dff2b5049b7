package marks

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=batch,resources=jobs,resourceNames=berth-uninstall,verbs=list;watch;patch,namespace=berth-system

const uninstallPoll = 500 * time.Millisecond

// setupUninstall has the chart's pre-delete hook told when no pod would be left waiting for Berth. The manager's
// cache has no other Job.
func (m *marker) setupUninstall() error {
	return m.Controller("uninstall", 1, time.Second).
		For(&batchv1.Job{}).
		Complete(reconcile.Func(m.answerHook))
}

func (m *marker) answerHook(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	hook, err := m.View.UninstallHook(ctx)
	if hook == nil {
		return ctrl.Result{}, err
	}
	w, err := m.observeUninstall(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	if word := operation.UninstallWord(hook, w); word != hook.Annotations[operation.UninstallAnnotation] {
		log.FromContext(ctx).Info("Berth is being uninstalled", "state", word)
		err = write.Annotate(ctx, m.Doer.Client, hook, map[string]string{operation.UninstallAnnotation: word})
	}
	return retry.Result(uninstallPoll, client.IgnoreNotFound(err))
}

// observeUninstall takes the ledgers from the API server, since the cache may lack a move that has just begun.
func (m *marker) observeUninstall(ctx context.Context) (*operation.UninstallWorld, error) {
	fleet, fleetErr := m.View.Through(m.Live).Fleet(ctx)
	operations, operationsErr := view.List[berth.VolumeOperation](ctx, m.View)
	claims, claimsErr := view.List[corev1.PersistentVolumeClaim](ctx, m.View)
	pvs, pvsErr := view.List[corev1.PersistentVolume](ctx, m.View)
	pods, podsErr := view.List[corev1.Pod](ctx, m.View)
	w := &operation.UninstallWorld{Fleet: fleet, Operations: operations, Claims: claims, PVs: pvs, Pods: pods}
	return w, errors.Join(fleetErr, operationsErr, claimsErr, pvsErr, podsErr)
}

package marks

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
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
	in := m.View.Begin(ctx)
	hook := in.UninstallHook()
	if hook == nil {
		return ctrl.Result{}, in.Err()
	}
	word := operation.UninstallWord(hook, &operation.UninstallWorld{
		// The cache may lack a move that has just begun.
		Fleet:      in.Live().Fleet(),
		Operations: view.All[berth.VolumeOperation](in),
		Claims:     view.All[corev1.PersistentVolumeClaim](in),
		PVs:        view.All[corev1.PersistentVolume](in),
		Pods:       view.All[corev1.Pod](in),
	})
	if in.Err() != nil || word == hook.Annotations[operation.UninstallAnnotation] {
		return retry.Result(uninstallPoll, in.Err())
	}
	log.FromContext(ctx).Info("Berth is being uninstalled", "state", word)
	answer := plan.Annotate{Object: hook, Values: map[string]string{operation.UninstallAnnotation: word}}
	return retry.Result(uninstallPoll, m.Doer.DoOne(ctx, answer))
}

// Package boundmark labels a bound claim with its own UID. A copy from a backup keeps the label and
// gets a new UID, which is how Berth tells it from a claim that never had data.
package boundmark

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=list;watch;patch

type reconciler struct{ client client.Client }

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager) error {
	unmarked := predicate.NewPredicateFuncs(func(o client.Object) bool {
		return claims.NeedsBoundMark(o.(*corev1.PersistentVolumeClaim))
	})
	return ctrl.NewControllerManagedBy(mgr).Named("boundmark").
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(unmarked)).
		WithOptions(retry.Controller(1, 5*time.Minute)).
		Complete(&reconciler{mgr.GetClient()})
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.client, req.Namespace, req.Name)
	if c == nil || !claims.NeedsBoundMark(c) {
		return ctrl.Result{}, err
	}
	return retry.Result(0, client.IgnoreNotFound(write.Patch(ctx, r.client, c, func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataLabel(&c.ObjectMeta, berth.LabelBoundAs, string(c.UID))
	})))
}

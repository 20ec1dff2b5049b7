// Package announce spares Kubernetes' volume binder a write on each claim of a burst. The binder makes
// 20 writes a second for the whole cluster, and one in four only names the claim's provisioner.
package announce

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/classes"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=list;watch;patch

// The binder keeps up with this many new claims a second, and with this many at once.
const (
	binderRate  = 5
	binderBurst = 3
)

type reconciler struct {
	client   client.Client
	view     *view.View
	arrivals *rate.Limiter
}

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager, v *view.View) error {
	r := &reconciler{mgr.GetClient(), v, rate.NewLimiter(binderRate, binderBurst)}
	return ctrl.NewControllerManagedBy(mgr).Named("announce").
		Watches(&corev1.PersistentVolumeClaim{}, view.Changes(0, r.inBurst)).
		WithOptions(retry.Controller(4, time.Minute)).
		Complete(r)
}

// inBurst leaves a lone claim to the binder: a write that crosses the scheduler's costs its pod a second.
func (r *reconciler) inBurst(ctx context.Context, before, c *corev1.PersistentVolumeClaim) []reconcile.Request {
	if before != nil || !r.due(ctx, c) || r.arrivals.Allow() {
		return nil
	}
	return view.Itself(ctx, c)
}

// due leaves out the claims of an Immediate class, which the binder names at once.
func (r *reconciler) due(ctx context.Context, c *corev1.PersistentVolumeClaim) bool {
	if c == nil || !claims.Unannounced(c) {
		return false
	}
	class, _ := view.Find[storagev1.StorageClass](ctx, r.view, "", claims.Class(c)) // A synced cache does not fail.
	return cluster.Ours(class) && !classes.Immediate(class)
}

// Reconcile tries once. Whatever it misses, the binder does.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.view, req.Namespace, req.Name)
	if !r.due(ctx, c) {
		return ctrl.Result{}, err
	}
	if err := write.Patch(ctx, r.client, c, claims.Announce); err != nil && !apierrors.IsConflict(err) {
		log.FromContext(ctx).V(1).Info("Left a claim to the binder", "cause", err.Error())
	}
	return ctrl.Result{}, nil
}

// Package enforce stops the pods of volumes that are revoked, or closed for being over their size.
package enforce

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=pods;persistentvolumeclaims,verbs=delete

type reconciler struct {
	control.Env
	// warned holds, per node, the warning that each volume's claim last got. There is one worker.
	warned map[string]map[berth.VolumeID]warning
}

// Setup adds the controller to a manager.
func Setup(env control.Env) error {
	r := &reconciler{Env: env, warned: map[string]map[berth.VolumeID]warning{}}
	return env.Controller("enforce", 1, 10*time.Second).
		For(&berth.DiskLedger{}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(nodeOfPod), builder.WithPredicates(view.AfterStart)).
		Complete(r)
}

func nodeOfPod(_ context.Context, o client.Object) []reconcile.Request {
	if pod := o.(*corev1.Pod); pod.Spec.NodeName != "" && len(pod.Spec.Volumes) > 0 {
		return []reconcile.Request{view.Key("", pod.Spec.NodeName)}
	}
	return nil
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	in := r.View.Begin(ctx)
	inv := in.Inventory(req.Name)
	if inv == nil || !inv.Ledger.Authentic() {
		delete(r.warned, req.Name)
		return ctrl.Result{}, in.Err()
	}
	var errs []error
	warned := map[berth.VolumeID]warning{}
	for _, res := range cluster.Pointers(inv.Ledger.Spec.Reservations) {
		v := judge(inv, res)
		if v.warning != noWarning {
			warned[res.ID] = v.warning
		}
		if v.warning != noWarning && v.warning != r.warned[req.Name][res.ID] {
			r.warn(inv, res, v.warning)
		}
		if v.stop {
			errs = append(errs, r.stop(ctx, res, v.grace))
		}
	}
	r.warned[req.Name] = warned
	return retry.Result(0, errors.Join(errs...))
}

func (r *reconciler) warn(inv *inventory.Inventory, res *berth.Reservation, w warning) {
	// The recorder merges events that differ only in their text. The ledger's version keeps them apart.
	n := notice.Notice{Regarding: notice.Claim(res.Claim), Related: inv.Ledger, Type: corev1.EventTypeWarning}
	n.Reason, n.Message = w.event(res, inv.Report(res.ID))
	write.Event(r.Doer.Events, n)
}

func (r *reconciler) stop(ctx context.Context, res *berth.Reservation, grace int64) error {
	in := r.View.Begin(ctx)
	c := view.One[corev1.PersistentVolumeClaim](in, res.Claim.Namespace, res.Claim.Name)
	if c == nil || c.UID != res.Claim.UID {
		return in.Err()
	}
	// The claim goes first, so that no new pod can start on it.
	if res.Revoked && c.DeletionTimestamp == nil {
		if err := r.Doer.DoOne(ctx, plan.DeleteClaim{Claim: c}); err != nil {
			return err
		}
	}
	pods := in.Users(c.Namespace, c.Name)
	return errors.Join(in.Err(), r.Doer.DoEach(ctx, stops(pods, res, grace)))
}

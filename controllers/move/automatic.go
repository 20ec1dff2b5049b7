package move

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
)

// automatic asks for the drains that nodes' annotations call for, and the moves that growth does. Its
// requests are nodes.
type automatic struct{ *reconciler }

func setupAutomatic(mgr ctrl.Manager, r *reconciler) error {
	a, each := automatic{r}, handler.EnqueueRequestsFromMapFunc
	return ctrl.NewControllerManagedBy(mgr).Named("automatic-move").
		For(&berth.DiskLedger{}).
		Watches(&corev1.Node{}, each(view.Itself), builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&berth.DiskPool{}, each(r.view.EveryNode), builder.WithPredicates(view.SpecChanged)).
		Watches(&corev1.PersistentVolumeClaim{}, each(a.nodeOfGrowing)).
		Watches(&berth.VolumeOperation{}, each(a.nodesOf)).
		WithOptions(retry.Controller(1, time.Minute)).
		Complete(a)
}

func (a automatic) nodeOfGrowing(ctx context.Context, o client.Object) []reconcile.Request {
	c := o.(*corev1.PersistentVolumeClaim)
	if !claims.AsksToGrow(c) {
		return nil
	}
	v, _ := a.view.Volume(ctx, c)
	return view.Keys(v.NodeName)
}

func (a automatic) nodesOf(ctx context.Context, o client.Object) []reconcile.Request {
	switch spec := o.(*berth.VolumeOperation).Spec; {
	case spec.Drain != nil:
		return []reconcile.Request{view.Key("", string(spec.Drain.Node))}
	case spec.Move != nil && spec.Move.Grow:
		if c, _ := view.Find[corev1.PersistentVolumeClaim](ctx, a.view, spec.Move.Namespace, spec.Move.Claims[0]); c != nil {
			return a.nodeOfGrowing(ctx, c)
		}
	}
	return nil
}

func (a automatic) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	m, err := a.view.Machine(ctx, req.Name)
	if err != nil || m.Inventory == nil || !m.Ledger.Authentic() {
		return ctrl.Result{}, err
	}
	c := route.NewCluster()
	if c.Pools, err = a.view.Pools(ctx); err != nil {
		return ctrl.Result{}, err
	}
	for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
		if pool := c.Pools[r.Pool]; pool.DiskPool == nil || pool.Spec.Growth != berth.GrowthMove {
			continue
		}
		if claim, _ := view.Find[corev1.PersistentVolumeClaim](ctx, a.view, r.Claim.Namespace, r.Claim.Name); claim != nil {
			c.Claims[claim.UID] = claim
		}
	}
	existing := func(name string) *berth.VolumeOperation {
		op, _ := view.Find[berth.VolumeOperation](ctx, a.view, "", name) // A synced cache does not fail.
		return op
	}
	p := c.Automatic(m, existing, a.options())
	return retry.Result(p.Alarm.After, a.doer.Do(ctx, p))
}

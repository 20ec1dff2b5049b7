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

func setupAutomatic(r *reconciler) error {
	a, each := automatic{r}, handler.EnqueueRequestsFromMapFunc
	return r.Controller("automatic-move", 1, time.Minute).
		For(&berth.DiskLedger{}).
		Watches(&corev1.Node{}, each(view.Itself), builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&berth.DiskPool{}, each(r.View.EveryNode), builder.WithPredicates(view.SpecChanged)).
		Watches(&corev1.PersistentVolumeClaim{}, each(a.nodeOfGrowing)).
		Watches(&berth.VolumeOperation{}, each(a.nodesOf)).
		Complete(a)
}

func (a automatic) nodeOfGrowing(ctx context.Context, o client.Object) []reconcile.Request {
	c := o.(*corev1.PersistentVolumeClaim)
	if !claims.AsksToGrow(c) {
		return nil
	}
	return view.Keys(a.View.Glance(ctx).Volume(c).NodeName)
}

func (a automatic) nodesOf(ctx context.Context, o client.Object) []reconcile.Request {
	switch spec := o.(*berth.VolumeOperation).Spec; {
	case spec.Drain != nil:
		return []reconcile.Request{view.Key("", string(spec.Drain.Node))}
	case spec.Move != nil && spec.Move.Grow:
		if c, _ := view.Find[corev1.PersistentVolumeClaim](ctx, a.View, spec.Move.Namespace, spec.Move.Claims[0]); c != nil {
			return a.nodeOfGrowing(ctx, c)
		}
	}
	return nil
}

func (a automatic) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	in := a.View.Begin(ctx)
	m := in.Machine(req.Name)
	if m.Inventory == nil || !m.Ledger.Authentic() {
		return ctrl.Result{}, in.Err()
	}
	c := route.NewCluster()
	c.Pools = in.Pools()
	for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
		if pool := c.Pools[r.Pool]; pool.DiskPool == nil || pool.Spec.Growth != berth.GrowthMove {
			continue
		}
		if claim := view.One[corev1.PersistentVolumeClaim](in, r.Claim.Namespace, r.Claim.Name); claim != nil {
			c.Claims[claim.UID] = claim
		}
	}
	existing := func(name string) *berth.VolumeOperation { return view.One[berth.VolumeOperation](in, "", name) }
	p := c.Automatic(m, existing, a.Options())
	if err := in.Err(); err != nil {
		return ctrl.Result{}, err
	}
	return retry.Result(p.Alarm.After, a.Doer.Do(ctx, p))
}

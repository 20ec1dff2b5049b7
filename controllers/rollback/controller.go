// Package rollback turns claims' requests to go back to a snapshot into VolumeOperations, and says how they end.
package rollback

import (
	"context"
	"slices"
	"sync"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/rollback"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=berth.dev,resources=volumeoperations,verbs=list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots,verbs=get;list;watch

// byClaim indexes operations by the claims that they roll back.
const byClaim = "berth.rolled-back-claim"

type reconciler struct {
	client   client.Client
	live     client.Reader
	view     *view.View
	events   events.EventRecorder
	timeouts plan.Timeouts

	mu sync.Mutex
	// waiting holds since when each request that has no operation yet is known.
	waiting map[client.ObjectKey]request
}

type request struct {
	claim types.UID
	value string
	since time.Time
}

// Setup adds the controller to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, v *view.View, timeouts plan.Timeouts) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &berth.VolumeOperation{}, byClaim, func(o client.Object) (keys []string) {
		for _, request := range claimsOf(ctx, o) {
			keys = append(keys, request.String())
		}
		return keys
	})
	if err != nil {
		return err
	}
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), view: v, events: mgr.GetEventRecorder("berth"),
		timeouts: timeouts, waiting: map[client.ObjectKey]request{},
	}
	asks := predicate.NewPredicateFuncs(func(o client.Object) bool {
		return o.GetAnnotations()[berth.AnnotationRollbackTo]+o.GetAnnotations()[berth.AnnotationRollbackStatus] != ""
	})
	return ctrl.NewControllerManagedBy(mgr).Named("rollback").
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(asks)).
		Watches(&berth.VolumeOperation{}, handler.EnqueueRequestsFromMapFunc(claimsOf)).
		WithOptions(retry.Controller(4, time.Minute)).
		Complete(r)
}

func claimsOf(_ context.Context, o client.Object) (requests []reconcile.Request) {
	if ask := o.(*berth.VolumeOperation).Spec.Move; ask != nil {
		for _, back := range ask.Rollbacks {
			requests = append(requests, view.Key(ask.Namespace, back.Claim))
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	// The cache only says whether there may be something to do. What is done rests on live objects.
	w, p, err := r.decide(ctx, r.view, req.NamespacedName, client.MatchingFields{byClaim: req.String()})
	if err == nil && p.Acts() {
		w, p, err = r.decide(ctx, r.view.Through(r.live), req.NamespacedName)
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	if !p.Waits {
		r.forget(req.NamespacedName)
		return retry.Result(0, r.act(ctx, w, p))
	}
	return retry.Result(r.timeouts.Poll, r.act(ctx, w, p))
}

func (r *reconciler) decide(
	ctx context.Context, from *view.View, key client.ObjectKey, narrow ...client.ListOption,
) (*rollback.World, *rollback.Plan, error) {
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, from, key.Namespace, key.Name)
	if c == nil {
		return nil, &rollback.Plan{}, err
	}
	// The operations come before the PersistentVolume, so that one that has gone has left its mark there.
	w := &rollback.World{Waited: r.waited(c)}
	var all berth.VolumeOperationList
	if err := from.List(ctx, &all, append(narrow, client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, nil, err
	}
	w.Operations = slices.DeleteFunc(cluster.Pointers(all.Items), func(op *berth.VolumeOperation) bool {
		return !slices.Contains(claimsOf(ctx, op), reconcile.Request{NamespacedName: key})
	})
	if w.Volume, err = from.Volume(ctx, c); err != nil {
		return nil, nil, err
	}
	if _, ours := volumes.Locate(w.PV); w.PV != nil && !ours {
		return nil, &rollback.Plan{}, nil
	}
	if w.NeedsMembers() {
		if w.Members, err = readMembers(ctx, from, c); err != nil {
			return nil, nil, err
		}
	}
	return w, rollback.Decide(w, r.timeouts), nil
}

func (r *reconciler) forget(key client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiting, key)
}

func (r *reconciler) waited(c *corev1.PersistentVolumeClaim) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	key, now := client.ObjectKeyFromObject(c), request{c.UID, rollback.Request(c), time.Now()}
	if before := r.waiting[key]; before.claim != now.claim || before.value != now.value {
		r.waiting[key] = now
	}
	return time.Since(r.waiting[key].since)
}

func readMembers(
	ctx context.Context, from *view.View, c *corev1.PersistentVolumeClaim,
) (members []rollback.Member, err error) {
	names, _ := rollback.Partners(c) // The decision refuses a list that is wrong.
	var all snapshotv1.VolumeSnapshotList
	err = from.List(ctx, &all, client.InNamespace(c.Namespace), client.UnsafeDisableDeepCopy)
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	for _, name := range names {
		m := rollback.Member{Name: name, Untaken: rollback.Untaken(name, cluster.Pointers(all.Items))}
		if m.Claim, err = view.Find[corev1.PersistentVolumeClaim](ctx, from, c.Namespace, name); m.Claim != nil {
			m.Volume, err = from.Volume(ctx, m.Claim)
		}
		if err == nil && m.Claim != nil {
			m.Snapshot, err = from.Snapshot(ctx, c.Namespace, rollback.SnapshotOf(rollback.Request(m.Claim)))
		}
		if err == nil && m.Reservation != nil {
			m.Allowances, err = from.Allowances(ctx, c.Namespace, view.PoolNamed(m.Reservation.Pool))
		}
		if err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	return members, nil
}

func (r *reconciler) act(ctx context.Context, w *rollback.World, p *rollback.Plan) error {
	for _, op := range p.Cancel {
		if err := write.Delete(ctx, r.client, op); err != nil {
			return err
		}
	}
	if p.Create != nil {
		if err := r.client.Create(ctx, p.Create); err != nil {
			return err
		}
	}
	if p.AnnotatePV != nil {
		if err := write.Annotate(ctx, r.client, w.PV, p.AnnotatePV); err != nil {
			return err
		}
	}
	if p.Annotate == nil {
		return nil
	}
	err := write.Annotate(ctx, r.client, w.Claim, p.Annotate)
	if err == nil && p.Notice != nil {
		write.Event(r.events, *p.Notice)
	}
	return client.IgnoreNotFound(err)
}

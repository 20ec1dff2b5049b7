// Package rollback turns claims' requests to go back to a snapshot into VolumeOperations, and says how they end.
package rollback

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/rollback"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
)

// +kubebuilder:rbac:groups=berth.dev,resources=volumeoperations,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots,verbs=get;list;watch

// byClaim indexes operations by the claims that they roll back.
const byClaim = "berth.rolled-back-claim"

type reconciler struct {
	control.Env
	// waiting holds, by its claim's key, each request that has no operation yet.
	waiting sync.Map
}

type request struct {
	claim types.UID
	value string
	since time.Time
	// queued is its age when it last waited for other work to end.
	queued time.Duration
}

// Setup adds the controller to a manager.
func Setup(ctx context.Context, env control.Env) error {
	index := func(o client.Object) (keys []string) {
		for _, request := range claimsOf(ctx, o) {
			keys = append(keys, request.String())
		}
		return keys
	}
	if err := env.Manager.GetFieldIndexer().IndexField(ctx, &berth.VolumeOperation{}, byClaim, index); err != nil {
		return err
	}
	asks := predicate.NewPredicateFuncs(func(o client.Object) bool {
		return o.GetAnnotations()[berth.AnnotationRollbackTo]+o.GetAnnotations()[berth.AnnotationRollbackStatus] != ""
	})
	return env.Controller("rollback", 4, time.Minute).
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(asks)).
		Watches(&berth.VolumeOperation{}, handler.EnqueueRequestsFromMapFunc(claimsOf)).
		Complete(&reconciler{Env: env})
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
	var has plan.Readings
	for {
		p, err := r.decide(ctx, req.NamespacedName, has)
		if err != nil {
			return ctrl.Result{}, err
		}
		if has |= p.Needs; p.Needs != 0 {
			continue
		}
		if p.Alarm.After == 0 {
			r.waiting.Delete(req.NamespacedName)
		}
		return retry.Result(p.Alarm.After, r.Doer.Do(ctx, p))
	}
}

func (r *reconciler) decide(ctx context.Context, key client.ObjectKey, has plan.Readings) (*plan.Plan, error) {
	from := r.View
	if has&plan.ReadLive != 0 {
		from = r.View.Through(r.Live)
	}
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, from, key.Namespace, key.Name)
	if c == nil {
		return &plan.Plan{}, err
	}
	w := &rollback.World{Has: has}
	// The operations come before the PersistentVolume, so that one that has gone has left its mark there.
	if w.Operations, err = r.readOperations(ctx, from, key, has); err != nil {
		return nil, err
	}
	if w.Volume, err = from.Volume(ctx, c); err != nil {
		return nil, err
	}
	if _, ours := volumes.Locate(w.PV); w.PV != nil && !ours {
		return &plan.Plan{}, nil
	}
	if w.NeedsMembers() {
		if w.Members, err = r.readMembers(ctx, from, c); err != nil {
			return nil, err
		}
		r.time(w)
	}
	return rollback.Decide(w, r.Timeouts), nil
}

// readOperations lets the cache say which there are. One that it lacks is not made twice, since a request fixes
// its operation's name.
func (r *reconciler) readOperations(
	ctx context.Context, from client.Reader, claim client.ObjectKey, has plan.Readings,
) (found []*berth.VolumeOperation, err error) {
	if has&rollback.ReadOperations != 0 {
		found, err = view.List[berth.VolumeOperation](ctx, r.Live)
		return slices.DeleteFunc(found, func(op *berth.VolumeOperation) bool {
			return !slices.Contains(claimsOf(ctx, op), reconcile.Request{NamespacedName: claim})
		}), err
	}
	known, err := view.List[berth.VolumeOperation](ctx, r.View, client.MatchingFields{byClaim: claim.String()})
	for _, cached := range known {
		op, failed := view.Find[berth.VolumeOperation](ctx, from, "", cached.Name)
		if err = errors.Join(err, failed); op != nil {
			found = append(found, op)
		}
	}
	return found, err
}

// time says in a world for how long its request has waited.
func (r *reconciler) time(w *rollback.World) {
	key, value := client.ObjectKeyFromObject(w.Claim), rollback.Request(w.Claim)
	kept, _ := r.waiting.Load(key)
	known, _ := kept.(request)
	if known.claim != w.Claim.UID || known.value != value {
		known = request{claim: w.Claim.UID, value: value, since: time.Now()}
	}
	w.Waited = time.Since(known.since)
	if w.IsQueued() {
		known.queued = w.Waited
	}
	w.Queued = known.queued
	r.waiting.Store(key, known)
}

func (r *reconciler) readMembers(
	ctx context.Context, from *view.View, c *corev1.PersistentVolumeClaim,
) (members []rollback.Member, err error) {
	names, _ := rollback.Partners(c) // The decision refuses a list that is wrong.
	all, err := view.List[snapshotv1.VolumeSnapshot](ctx, from, client.InNamespace(c.Namespace))
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	for _, name := range names {
		m := rollback.Member{Name: name, Untaken: rollback.Untaken(name, all)}
		if m.Claim, err = view.Find[corev1.PersistentVolumeClaim](ctx, from, c.Namespace, name); m.Claim != nil {
			m.Volume, err = from.Volume(ctx, m.Claim)
		}
		if err == nil && m.Claim != nil {
			m.Snapshot, err = from.Snapshot(ctx, c.Namespace, rollback.SnapshotOf(rollback.Request(m.Claim)))
		}
		if err == nil && m.Reservation != nil {
			err = r.readSurroundings(ctx, from, &m)
		}
		if err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	return members, nil
}

// readSurroundings adds the nodes that copy a member's volume, and the bounds on its namespace's trash. Those add
// up every ledger, so they come from the cache, which has the manager's own releases.
func (r *reconciler) readSurroundings(ctx context.Context, from *view.View, m *rollback.Member) error {
	var nodes []string
	for _, reader := range m.Reservation.Readers {
		nodes = append(nodes, reader.To.Node)
	}
	targets, err := from.Machines(ctx, nodes)
	if err != nil {
		return err
	}
	m.Targets = targets
	m.Allowances, err = r.View.Allowances(ctx, m.Claim.Namespace, view.PoolNamed(m.Reservation.Pool))
	return err
}

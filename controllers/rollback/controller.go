// Package rollback turns claims' requests to go back to a snapshot into VolumeOperations, and says how they end.
package rollback

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	"berth.dev/berth/internal/kube/write"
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
	if err := env.Manager.GetFieldIndexer().IndexField(ctx, &berth.VolumeOperation{}, byClaim, claimsOf); err != nil {
		return err
	}
	asks := predicate.NewPredicateFuncs(func(o client.Object) bool {
		return o.GetAnnotations()[berth.AnnotationRollbackTo]+o.GetAnnotations()[berth.AnnotationRollbackStatus] != ""
	})
	return env.Controller("rollback", 4, time.Minute).
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(asks)).
		Watches(&berth.VolumeOperation{}, handler.EnqueueRequestsFromMapFunc(requestClaims)).
		Complete(&reconciler{Env: env})
}

func claimsOf(o client.Object) (keys []string) {
	for _, request := range requestClaims(context.Background(), o) {
		keys = append(keys, request.String())
	}
	return keys
}

func requestClaims(_ context.Context, o client.Object) (requests []reconcile.Request) {
	if ask := o.(*berth.VolumeOperation).Spec.Move; ask != nil {
		for _, back := range ask.Rollbacks {
			requests = append(requests, view.Key(ask.Namespace, back.Claim))
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	in := r.View.Begin(ctx)
	for has := plan.Readings(0); ; in = in.Live() {
		w := r.observe(in, req.NamespacedName, has)
		if err := in.Err(); err != nil {
			return ctrl.Result{}, err
		}
		if w == nil {
			r.waiting.Delete(req.NamespacedName)
			return ctrl.Result{}, nil
		}
		p := rollback.Decide(w, r.Timeouts)
		if p.Needs == 0 {
			return r.act(ctx, w.Claim, p)
		}
		has |= p.Needs | plan.ReadLive
	}
}

func (r *reconciler) act(ctx context.Context, c *corev1.PersistentVolumeClaim, p *plan.Plan) (ctrl.Result, error) {
	err := r.Doer.Do(ctx, p)
	if write.Denied(err) {
		r.Doer.Warn(c, berth.ReasonCreateRefused, "the API server refuses a step of its rollback: "+err.Error())
	}
	// After a failure the request goes on ageing, or it would begin whenever a policy that refuses it is lifted.
	if err == nil && p.Alarm.After == 0 {
		r.waiting.Delete(client.ObjectKeyFromObject(c))
	}
	return retry.Result(p.Alarm.After, err)
}

// observe returns nil for a claim that is gone, or another provisioner's.
func (r *reconciler) observe(in *view.Reading, key client.ObjectKey, has plan.Readings) *rollback.World {
	c := view.One[corev1.PersistentVolumeClaim](in, key.Namespace, key.Name)
	if c == nil {
		return nil
	}
	// The operations come before the PersistentVolume, so that one that has gone has left its mark there.
	w := &rollback.World{Has: has, Operations: readOperations(in, key, has)}
	w.Volume = in.Volume(c)
	if _, ours := volumes.Locate(w.PV); w.PV != nil && !ours {
		return nil
	}
	if w.NeedsMembers() {
		w.Members = readMembers(in, c)
		r.time(w)
	}
	return w
}

// readOperations lets the cache say which there are. One that it lacks is not made twice, since a request fixes
// its operation's name.
func readOperations(in *view.Reading, claim client.ObjectKey, has plan.Readings) (found []*berth.VolumeOperation) {
	if has&rollback.ReadOperations != 0 {
		return slices.DeleteFunc(view.All[berth.VolumeOperation](in.Live()), func(op *berth.VolumeOperation) bool {
			return !slices.Contains(claimsOf(op), claim.String())
		})
	}
	for _, cached := range view.All[berth.VolumeOperation](in.Cached(), client.MatchingFields{byClaim: claim.String()}) {
		if op := view.One[berth.VolumeOperation](in, "", cached.Name); op != nil {
			found = append(found, op)
		}
	}
	return found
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

func readMembers(in *view.Reading, c *corev1.PersistentVolumeClaim) (members []rollback.Member) {
	names, _ := rollback.Partners(c) // The decision refuses a list that is wrong.
	all := in.Snapshots(c.Namespace)
	for _, name := range names {
		m := rollback.Member{Name: name, Untaken: rollback.Untaken(name, all)}
		if claim := view.One[corev1.PersistentVolumeClaim](in, c.Namespace, name); claim != nil {
			m.Volume = in.Volume(claim)
			m.Snapshot = in.Snapshot(c.Namespace, rollback.SnapshotOf(rollback.Request(claim)))
		}
		if m.Reservation != nil {
			var targets []string
			for _, reader := range m.Reservation.Readers {
				targets = append(targets, reader.To.Node)
			}
			m.Targets = in.Machines(targets)
			// These add up every ledger, so they come from the cache, which has the manager's own releases.
			m.Allowances = in.Cached().Allowances(c.Namespace, m.Reservation.Pool)
		}
		members = append(members, m)
	}
	return members
}

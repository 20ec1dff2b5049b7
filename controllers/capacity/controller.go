// Package capacity tells the scheduler the largest volume that each node can take from each pool.
// The figure only steers; the ledger decides.
package capacity

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=storage.k8s.io,resources=csistoragecapacities,verbs=list;watch;create;patch;delete,namespace=berth-system

const (
	byNode = "berth.node"
	// settle lets a burst of reservations make one write.
	settle = 100 * time.Millisecond
)

// Recorder hears how a node's writes went, by pool. A pool that is left out had none that failed.
type Recorder func(node string, failures map[string]error)

type reconciler struct {
	control.Env
	namespace string
	record    Recorder
	pace      *retry.Pace
}

func nodeOf(o client.Object) string { return o.GetAnnotations()[berth.AnnotationNode] }

// Setup adds the controller to a manager. Its objects go in the given namespace.
func Setup(ctx context.Context, env control.Env, namespace string, record Recorder) error {
	index := func(o client.Object) []string { return []string{nodeOf(o)} }
	if err := env.Manager.GetFieldIndexer().IndexField(ctx, &storagev1.CSIStorageCapacity{}, byNode, index); err != nil {
		return err
	}
	everyNode := handler.EnqueueRequestsFromMapFunc(env.View.EveryNode)
	return env.Controller("capacity", 4, time.Minute).
		Watches(&berth.DiskLedger{}, view.Changes(settle, ledgerNode)).
		Watches(&storagev1.CSIStorageCapacity{}, handler.EnqueueRequestsFromMapFunc(offerNode)).
		Watches(&berth.DiskPool{}, everyNode, builder.WithPredicates(view.SpecChanged)).
		Watches(&storagev1.StorageClass{}, everyNode).
		WatchesRawSource(env.View.AgentChanges(view.Itself)).
		Complete(&reconciler{env, namespace, record, &retry.Pace{Every: time.Second, Burst: 2}})
}

func ledgerNode(ctx context.Context, before, after *berth.DiskLedger) []reconcile.Request {
	return view.Itself(ctx, cmp.Or(after, before))
}

func offerNode(_ context.Context, o client.Object) []reconcile.Request {
	return view.Keys(nodeOf(o))
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if wait := r.pace.Wait(req.Name, time.Now()); wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	in := r.View.Begin(ctx)
	wanted := offers(in.Machine(req.Name), in.Pools(), r.namespace)
	existing := view.All[offer](in, client.MatchingFields{byNode: req.Name})
	if err := in.Err(); err != nil {
		return ctrl.Result{}, err
	}
	outcomes := r.publish(ctx, existing, wanted)
	if len(outcomes) > 0 {
		r.pace.Spend(req.Name, time.Now())
	}
	r.record(req.Name, outcomes)
	return retry.Result(0, errors.Join(slices.Collect(maps.Values(outcomes))...))
}

// publish returns an outcome for each pool for which it wrote.
func (r *reconciler) publish(ctx context.Context, existing []*offer, wanted map[string]*offer) map[string]error {
	outcomes := map[string]error{}
	note := func(o *offer, err error) {
		pool := o.Labels[berth.LabelPool]
		outcomes[pool] = cmp.Or(outcomes[pool], err)
	}
	for _, have := range existing {
		want := wanted[have.Name]
		delete(wanted, have.Name)
		if want == nil {
			note(have, write.Delete(ctx, r.Doer.Client, have))
		} else if !sameSize(have, want) {
			resize := func(o *offer) { o.Capacity, o.MaximumVolumeSize = want.Capacity, want.MaximumVolumeSize }
			note(have, client.IgnoreNotFound(write.Patch(ctx, r.Doer.Client, have, resize)))
		}
	}
	for _, want := range wanted {
		note(want, r.Doer.Client.Create(ctx, want))
	}
	return outcomes
}

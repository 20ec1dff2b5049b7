// Package newnode keeps a placeholder pod for each task and pod that a new node would help.
package newnode

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/newnode"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get;create;delete

// stale is the age at which a placeholder that an existing node has taken is made again.
const stale = time.Minute

// reconciler has one key. Few things wait at any time, and they all wait for the same nodes.
type reconciler struct {
	control.Env
	namespace string
	grace     time.Duration
	// refused holds what the API server last said to each placeholder.
	refused map[string]string
	// whole holds the waiting pods as the last pass read them from the API server, and read as this one has.
	whole, read map[types.UID]*corev1.Pod
}

// Setup adds the controller to a manager. While a pool has new nodes, it looks once per grace, and at a
// pod only once that is as old.
func Setup(env control.Env, namespace string, grace time.Duration) error {
	all := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return view.Keys("nodes")
	})
	return env.Controller("newnode", 1, time.Minute).
		Watches(&berth.DiskPool{}, all, builder.WithPredicates(view.SpecChanged)).
		// A placeholder that outlived the coming of its node would bring another.
		Watches(&corev1.Node{}, all, builder.WithPredicates(view.NodeChanged)).
		Complete(&reconciler{Env: env, namespace: namespace, grace: grace})
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	in, wanted := r.View.Begin(ctx), map[client.ObjectKey]*corev1.Pod{}
	w := &newnode.World{Pools: in.Pools(), Namespace: r.namespace}
	var again time.Duration
	grows := func(p cluster.Pool) bool { return len(p.Spec.NewNodes) > 0 }
	if slices.ContainsFunc(slices.Collect(maps.Values(w.Pools)), grows) {
		again = r.grace
		for _, need := range r.observe(in, w) {
			if pod := newnode.Decide(w, need, time.Now()); pod != nil {
				wanted[client.ObjectKeyFromObject(pod)] = pod
			}
		}
	}
	existing := in.Placeholders()
	if err := in.Err(); err != nil {
		return ctrl.Result{}, err
	}
	return retry.Result(again, r.keep(ctx, existing, wanted))
}

func (r *reconciler) keep(ctx context.Context, existing []*corev1.Pod, wanted map[client.ObjectKey]*corev1.Pod) error {
	var errs []error
	for _, have := range existing {
		want := wanted[client.ObjectKeyFromObject(have)]
		delete(wanted, client.ObjectKeyFromObject(have))
		if want == nil || (have.Spec.NodeName != "" && time.Since(have.CreationTimestamp.Time) > stale) {
			errs = append(errs, write.Delete(ctx, r.Doer.Client, have))
		}
	}
	before := r.refused
	r.refused = map[string]string{}
	for _, want := range wanted {
		err := r.Doer.Client.Create(ctx, want.DeepCopy())
		switch {
		case err == nil:
			r.tell(want, corev1.EventTypeNormal, berth.ReasonNodeRequested, "pod "+want.Name+" asks the autoscaler for a node")
		case write.Denied(err):
			// One namespace's quota holds up no other.
			if r.refused[want.Name] = err.Error(); before[want.Name] == "" {
				r.tell(want, corev1.EventTypeWarning, berth.ReasonCreateRefused, "no node can be asked for: "+err.Error())
			}
		default:
			errs = append(errs, client.IgnoreAlreadyExists(err))
		}
	}
	return errors.Join(errs...)
}

func (r *reconciler) tell(placeholder *corev1.Pod, eventType, reason, message string) {
	owner := placeholder.OwnerReferences[0]
	write.Event(r.Doer.Events, notice.Notice{
		Regarding: &corev1.ObjectReference{
			APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: placeholder.Namespace, Name: owner.Name, UID: owner.UID,
		},
		Type: eventType, Reason: reason, Message: message,
	})
}

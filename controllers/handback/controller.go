// Package handback answers claims that the ledger does not admit: it says why in an event, and
// gives the pod back to the scheduler, pointing at a node that fits if there is one.
package handback

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/telemetry"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/steering"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;patch
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=pods/status,verbs=patch

type reconciler struct {
	control.Env
	// fleet spares each pod that waits for the scheduler a reading of every node.
	fleet view.KeptFleet
	grace time.Duration
	// memories are kept per waiting claim, by the one worker.
	memories map[client.ObjectKey]steering.Memory
}

// Setup adds the controller to a manager. Grace is how long the scheduler has to finish choosing
// for all of a pod's claims.
func Setup(env control.Env, grace time.Duration) error {
	r := &reconciler{Env: env, grace: grace, memories: map[client.ObjectKey]steering.Memory{}}
	later := builder.WithPredicates(view.AfterStart)
	return env.Controller("handback", 1, time.Minute).
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(view.AfterStartOr(mayWait))).
		Watches(&berth.DiskLedger{}, handler.EnqueueRequestsFromMapFunc(r.claimsOnNode), later).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(r.touch), builder.WithPredicates(view.NodeChanged)).
		WatchesRawSource(env.View.AgentChanges(r.touch)).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(claimsOfPod), later).
		Watches(&storagev1.StorageClass{}, handler.EnqueueRequestsFromMapFunc(r.claimsOfClass), later).
		Complete(r)
}

// touch is a watch's map function that requests nothing.
func (r *reconciler) touch(_ context.Context, node client.Object) []reconcile.Request {
	r.fleet.Touch(node.GetName())
	return nil
}

func (r *reconciler) claimsOnNode(ctx context.Context, l client.Object) []reconcile.Request {
	r.fleet.Touch(l.GetName())
	return view.KeysOf(r.View.Glance(ctx).Selecting(l.GetName()))
}

// claimsOfClass covers a claim that was made before its class.
func (r *reconciler) claimsOfClass(ctx context.Context, class client.Object) []reconcile.Request {
	all, _ := view.List[corev1.PersistentVolumeClaim](ctx, r.View) // Reading a synced cache does not fail.
	return view.KeysOf(slices.DeleteFunc(all, func(c *corev1.PersistentVolumeClaim) bool {
		return c.Spec.VolumeName != "" || claims.Class(c) != class.GetName()
	}))
}

func claimsOfPod(_ context.Context, o client.Object) (requests []reconcile.Request) {
	if pod := o.(*corev1.Pod); pod.Status.Phase == corev1.PodPending {
		for _, name := range claims.Of(pod) {
			requests = append(requests, view.Key(pod.Namespace, name))
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	in, now := r.View.Begin(ctx), time.Now()
	w := r.observe(in, req.NamespacedName, now)
	if err := in.Err(); err != nil {
		return retry.Result(0, err)
	}
	if w == nil {
		delete(r.memories, req.NamespacedName)
		return ctrl.Result{}, nil
	}
	p := steering.Decide(w, r.memories[req.NamespacedName], r.grace, now)
	if err := r.Doer.Do(ctx, &p.Plan); err != nil {
		return retry.Result(0, err)
	}
	r.memories[req.NamespacedName] = p.Memory
	for _, refusal := range p.Notices {
		telemetry.Refused(refusal.Reason)
	}
	return ctrl.Result{RequeueAfter: p.Alarm.After}, nil
}

// Package handback answers claims that the ledger does not admit: it says why in an event, and
// gives the pod back to the scheduler, pointing at a node that fits if there is one.
package handback

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/component-helpers/storage/volume"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/telemetry"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=patch
// +kubebuilder:rbac:groups="",resources=pods/status,verbs=patch

type reconciler struct {
	client client.Client
	view   *view.View
	events events.EventRecorder
	grace  time.Duration
	// memories are kept per waiting claim, by the one worker. Losing them costs only a little time.
	memories map[client.ObjectKey]*memory
}

// Setup adds the controller to a manager. Grace is how long the scheduler has to finish choosing
// for all of a pod's claims.
func Setup(mgr ctrl.Manager, v *view.View, grace time.Duration) error {
	r := &reconciler{mgr.GetClient(), v, mgr.GetEventRecorder("berth"), grace, map[client.ObjectKey]*memory{}}
	return ctrl.NewControllerManagedBy(mgr).Named("handback").
		For(&corev1.PersistentVolumeClaim{}).
		Watches(&berth.DiskLedger{}, handler.EnqueueRequestsFromMapFunc(r.claimsOnNode)).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(claimsOfPod)).
		WithOptions(retry.Controller(1, time.Minute)).
		Complete(r)
}

func (r *reconciler) claimsOnNode(ctx context.Context, l client.Object) (requests []reconcile.Request) {
	selecting, _ := r.view.Selecting(ctx, l.GetName()) // Reading a synced cache does not fail.
	for _, c := range selecting {
		requests = append(requests, view.Key(c.Namespace, c.Name))
	}
	return requests
}

func claimsOfPod(_ context.Context, o client.Object) (requests []reconcile.Request) {
	if pod := o.(*corev1.Pod); pod.Spec.NodeName == "" {
		for _, name := range claims.Of(pod) {
			requests = append(requests, view.Key(pod.Namespace, name))
		}
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	w, err := r.observe(ctx, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	if w == nil {
		delete(r.memories, req.NamespacedName)
		return ctrl.Result{}, nil
	}
	m := r.memories[req.NamespacedName]
	if m == nil || m.claim != w.claim.UID {
		m = &memory{claim: w.claim.UID}
	}
	p := decide(w, *m, r.grace, time.Now())
	if err := r.act(ctx, w, p); err != nil {
		return retry.Result(0, err)
	}
	r.memories[req.NamespacedName] = &p.memory
	if p.refusal != nil {
		telemetry.Refused(p.refusal.Reason)
		write.Event(r.events, notice.Notice{Regarding: w.claim, Type: corev1.EventTypeWarning, Reason: p.refusal.Reason, Message: p.refusal.Message})
	}
	return ctrl.Result{RequeueAfter: p.alarm.After}, nil
}

// observe returns nil for a claim that waits for nothing from Berth.
func (r *reconciler) observe(ctx context.Context, key client.ObjectKey) (*world, error) {
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.view, key.Namespace, key.Name)
	if c == nil || c.DeletionTimestamp != nil {
		return nil, err
	}
	if c.Spec.VolumeName != "" {
		return r.observeGrowth(ctx, c)
	}
	pools, err := r.view.Pools(ctx)
	if err != nil {
		return nil, err
	}
	w := &world{claim: c}
	var ours bool
	if _, w.refusal, ours, err = r.view.Request(ctx, c, c.Name, pools); !ours {
		return nil, err
	}
	pod, err := r.view.Consumer(ctx, c)
	if err != nil {
		return nil, err
	}
	if node := claims.SelectedNode(c); node != "" {
		if w.chosen.Inventory, err = r.view.Inventory(ctx, node); err != nil {
			return nil, err
		}
		if w.chosen.Object, err = view.Find[corev1.Node](ctx, r.view, "", node); err != nil {
			return nil, err
		}
	}
	if pod == nil {
		return w, nil
	}
	if w.demand, err = r.view.Demand(ctx, pod, pools); err == nil && w.needsFleet(time.Now(), r.grace) {
		w.fleet, err = r.view.Fleet(ctx)
	}
	return w, err
}

// observeGrowth returns nil unless the claim asks for more than its disk can give.
func (r *reconciler) observeGrowth(ctx context.Context, c *corev1.PersistentVolumeClaim) (*world, error) {
	if claims.Bytes(c) <= c.Status.Capacity.Storage().Value() {
		return nil, nil
	}
	held, err := r.view.Volume(ctx, c)
	if err != nil || held.Reservation == nil {
		return nil, err
	}
	if _, why := held.Grow(held.Reservation, claims.Bytes(c)); why != nil {
		message := fmt.Sprintf("the volume cannot grow yet: %v. It grows by itself when there is room; or lower the request.", why)
		return &world{claim: c, refusal: &placement.Refusal{Reason: berth.ReasonInsufficientCapacity, Message: message}}, nil
	}
	return nil, nil
}

// act nominates before it clears, so that the scheduler finds the nomination when it tries again.
func (r *reconciler) act(ctx context.Context, w *world, p plan) error {
	if p.nominate != "" {
		err := write.PatchStatus(ctx, r.client, w.demand.Pod, func(pod *corev1.Pod) { pod.Status.NominatedNodeName = p.nominate })
		if err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	var errs []error
	for _, c := range p.clear {
		errs = append(errs, client.IgnoreNotFound(write.Annotate(ctx, r.client, c, map[string]string{volume.AnnSelectedNode: ""})))
	}
	return errors.Join(errs...)
}

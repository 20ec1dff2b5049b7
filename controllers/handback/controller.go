// Package handback answers claims that the ledger does not admit: it says why in an event, and
// gives the pod back to the scheduler, pointing at a node that fits if there is one.
package handback

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/component-helpers/storage/volume"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/telemetry"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/steering"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;patch
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=pods/status,verbs=patch

type reconciler struct {
	client client.Client
	live   client.Reader
	view   *view.View
	events events.EventRecorder
	grace  time.Duration
	// memories are kept per waiting claim, by the one worker.
	memories map[client.ObjectKey]steering.Memory
}

// Setup adds the controller to a manager. Grace is how long the scheduler has to finish choosing
// for all of a pod's claims.
func Setup(mgr ctrl.Manager, v *view.View, grace time.Duration) error {
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), view: v, events: mgr.GetEventRecorder("berth"),
		grace: grace, memories: map[client.ObjectKey]steering.Memory{},
	}
	later := builder.WithPredicates(view.AfterStart)
	return ctrl.NewControllerManagedBy(mgr).Named("handback").
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(view.AfterStartOr(mayWait))).
		Watches(&berth.DiskLedger{}, handler.EnqueueRequestsFromMapFunc(r.claimsOnNode), later).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(claimsOfPod), later).
		Watches(&storagev1.StorageClass{}, handler.EnqueueRequestsFromMapFunc(r.claimsOfClass), later).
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

// claimsOfClass covers a claim that was made before its class.
func (r *reconciler) claimsOfClass(ctx context.Context, class client.Object) (requests []reconcile.Request) {
	var all corev1.PersistentVolumeClaimList
	_ = r.view.List(ctx, &all, client.UnsafeDisableDeepCopy) // Reading a synced cache does not fail.
	for _, c := range cluster.Pointers(all.Items) {
		if c.Spec.VolumeName == "" && claims.Class(c) == class.GetName() {
			requests = append(requests, view.Key(c.Namespace, c.Name))
		}
	}
	return requests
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
	now := time.Now()
	w, err := r.observe(ctx, req.NamespacedName, now)
	if err != nil {
		return retry.Result(0, err)
	}
	if w == nil {
		delete(r.memories, req.NamespacedName)
		return ctrl.Result{}, nil
	}
	p := steering.Decide(w, r.memories[req.NamespacedName], r.grace, now)
	if err := r.act(ctx, w, p); err != nil {
		return retry.Result(0, err)
	}
	r.memories[req.NamespacedName] = p.Memory
	if p.Tell != nil {
		telemetry.Refused(p.Tell.Reason)
		write.Event(r.events, notice.Notice{
			Regarding: w.Claim, Type: corev1.EventTypeWarning, Reason: p.Tell.Reason, Message: p.Tell.Text(),
		})
	}
	return ctrl.Result{RequeueAfter: p.Alarm.After}, nil
}

// act nominates before it touches a claim, so that the scheduler finds the nomination when it tries again.
func (r *reconciler) act(ctx context.Context, w *steering.World, p steering.Plan) error {
	if p.Nominate != nil {
		nominate := func(pod *corev1.Pod) { pod.Status.NominatedNodeName = *p.Nominate }
		if err := write.PatchStatus(ctx, r.client, w.Demand.Pod, nominate); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	if p.Stalled != "" {
		mark := func(c *corev1.PersistentVolumeClaim) {
			claims.MarkWaitingToGrow(c, p.Stalled, w.BeyondDisk, p.Alarm.Now)
		}
		return client.IgnoreNotFound(write.PatchStatus(ctx, r.client, w.Claim, mark))
	}
	var errs []error
	for _, s := range p.Select {
		marks := map[string]string{
			volume.AnnSelectedNode: s.Node, berth.AnnotationProposedNode: "", berth.AnnotationAlone: "",
		}
		if s.Alone {
			marks[berth.AnnotationAlone] = string(s.Claim.UID)
		}
		if s.Proposed {
			marks[berth.AnnotationProposedNode] = s.Node
		}
		errs = append(errs, client.IgnoreNotFound(write.Annotate(ctx, r.client, s.Claim, marks)))
	}
	return errors.Join(errs...)
}

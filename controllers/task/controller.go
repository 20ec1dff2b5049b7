// Package task runs StatefulTasks. An instance is its claims; pods come and go. The status is
// written before anything is done, so that it is the record of what a crash must not forget.
package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/telemetry"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=berth.dev,resources=statefultasks,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=berth.dev,resources=statefultasks/status;statefultasks/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=pods;persistentvolumeclaims,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=apps,resources=controllerrevisions,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=scheduling.k8s.io,resources=priorityclasses,verbs=list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=statefultasks.berth.dev,verbs=get

type reconciler struct {
	client  client.Client
	live    client.Reader
	view    *view.View
	events  events.EventRecorder
	backoff time.Duration
	queue   *queue
	fleet   *fleet
	written view.Written[berth.StatefulTask, *berth.StatefulTask]
}

// Setup adds the controller to a manager. Backoff is an instance's first wait after a failure.
func Setup(mgr ctrl.Manager, v *view.View, backoff time.Duration) error {
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), view: v, events: mgr.GetEventRecorder("berth"),
		backoff: backoff, queue: newQueue(), fleet: &fleet{view: v},
	}
	return r.watch(ctrl.NewControllerManagedBy(mgr).Named("task")).WithOptions(retry.Controller(8, time.Minute)).Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	key := req.NamespacedName
	w, err := r.observe(ctx, key, false)
	if err != nil {
		return ctrl.Result{}, err
	}
	if w.ending() {
		r.queue.leave(key)
		return retry.Result(r.finalize(ctx, w))
	}
	if changed, err := r.keepFinalizer(ctx, w.task); changed || err != nil {
		return retry.Result(0, err)
	}
	// The Service and the revision come first, since a pod needs both.
	problem, err := r.keepCompanions(ctx, w)
	if err != nil {
		return retry.Result(0, err)
	}
	p, err := r.settle(ctx, w, problem)
	if err != nil || p == nil {
		return retry.Result(time.Second, err)
	}
	if err := r.report(ctx, w.task, p); err != nil {
		return retry.Result(0, client.IgnoreNotFound(err))
	}
	return retry.Result(p.alarm.After, errors.Join(r.act(ctx, key, p), r.pruneRevisions(ctx, w, p)))
}

// settle decides from the cache. A plan that creates or deletes anything is made again from the API
// server's own task, pods and claims. It returns nil if the spec has changed meanwhile.
func (r *reconciler) settle(ctx context.Context, w *world, problem *issue) (*plan, error) {
	key := client.ObjectKeyFromObject(w.task)
	for {
		p := r.queue.decide(key, w, func() *plan { return decide(w, problem, r.backoff, time.Now()) })
		switch {
		case p.needsFleet:
			var err error
			if w.fleet, err = r.fleet.get(ctx); err != nil {
				return nil, err
			}
		case p.grave() && !w.confirmed:
			live, err := r.observe(ctx, key, true)
			if err != nil || live.ending() || live.task.UID != w.task.UID || live.task.Generation != w.task.Generation {
				return nil, err
			}
			w.task, w.pods, w.volumes, w.confirmed = live.task, live.pods, live.volumes, true
		default:
			return p, nil
		}
	}
}

// report writes the status, conditional on the version that was decided on, and then its events.
func (r *reconciler) report(ctx context.Context, t *berth.StatefulTask, p *plan) error {
	if equality.Semantic.DeepEqual(t.Status, p.status) {
		return nil
	}
	// One freed place changes the numbers in every waiting task's message.
	if p.waitsForRoom && r.queue.crowded() && equality.Semantic.DeepEqual(withoutMessages(t.Status), withoutMessages(p.status)) {
		return nil
	}
	updated := t.DeepCopy()
	updated.Status = *p.status.DeepCopy()
	if err := r.client.Status().Update(ctx, updated); err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	r.written.Remember(updated)
	for _, n := range noticesFor(updated, t.Status) {
		write.Event(r.events, n)
	}
	if reason := newRefusal(t.Status, p.status); reason != "" {
		telemetry.Refused(reason)
	}
	return nil
}

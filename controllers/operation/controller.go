// Package operation carries out VolumeOperations, one step at a time, and deletes those that have expired.
package operation

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=berth.dev,resources=volumeoperations,verbs=get;list;watch;delete
// +kubebuilder:rbac:groups=berth.dev,resources=volumeoperations/status,verbs=update
// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=get;list;watch;update
// +kubebuilder:rbac:groups=berth.dev,resources=statefultasks,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch;delete
// +kubebuilder:rbac:groups="",resources=nodes,verbs=get;list;watch

const (
	minPoll = 100 * time.Millisecond
	maxPoll = 30 * time.Second
	workers = 8
)

type reconciler struct {
	client client.Client
	live   client.Reader
	view   *view.View
	turns  *turns
}

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager, v *view.View) error {
	return ctrl.NewControllerManagedBy(mgr).Named("operation").
		For(&berth.VolumeOperation{}).
		WithOptions(retry.Controller(workers, time.Minute)).
		Complete(&reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), view: v, turns: newTurns()})
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	op, err := view.Find[berth.VolumeOperation](ctx, r.view, "", req.Name)
	if err != nil || op == nil {
		return ctrl.Result{}, err
	}
	if operation.Finished(op) {
		return r.expire(ctx, op)
	}
	if operation.Moves(&op.Spec) {
		return ctrl.Result{}, nil
	}
	again := ctrl.Result{RequeueAfter: pollAfter(time.Since(op.CreationTimestamp.Time))}
	// The cache only says whether there may be something to do. What is done rests on live objects.
	step, err := r.decide(ctx, r.view, op)
	if err != nil {
		return ctrl.Result{}, err
	}
	if !step.Acts() && equality.Semantic.DeepEqual(step.Status, op.Status) {
		return again, nil
	}
	defer r.turns.take(&op.Spec)()
	if err := r.advance(ctx, req.Name); err != nil && !apierrors.IsConflict(err) {
		return ctrl.Result{}, err
	}
	return again, nil
}

// pollAfter is how soon an operation of some age is looked at again. Most end within seconds, so
// polling the cache costs less than watching all that they could wait for.
func pollAfter(age time.Duration) time.Duration { return min(max(age/10, minPoll), maxPoll) }

func (r *reconciler) expire(ctx context.Context, op *berth.VolumeOperation) (ctrl.Result, error) {
	if left := time.Until(operation.Expiry(op)); left > 0 {
		return ctrl.Result{RequeueAfter: min(left, operation.Retention)}, nil
	}
	return retry.Result(0, write.Delete(ctx, r.client, op))
}

func (r *reconciler) decide(
	ctx context.Context, from client.Reader, op *berth.VolumeOperation,
) (*operation.Step, error) {
	w, err := r.observe(ctx, from, op)
	if err != nil {
		return nil, err
	}
	return operation.Next(op, w, time.Now(), volumes.NewID), nil
}

// advance takes one step.
func (r *reconciler) advance(ctx context.Context, name string) error {
	op, err := view.Find[berth.VolumeOperation](ctx, r.live, "", name)
	if err != nil || op == nil || operation.Finished(op) {
		return err
	}
	step, err := r.decide(ctx, r.live, op)
	if err != nil {
		return err
	}
	status := step.Status
	err = r.act(ctx, step)
	var refused refusal
	switch {
	case errors.As(err, &refused):
		status, err = operation.Fail(op, time.Now(), err), nil
	case write.Denied(err):
		status = operation.Stall(op, time.Now(), err)
	case err != nil:
		return err
	}
	return errors.Join(err, r.record(ctx, op, status))
}

func (r *reconciler) record(ctx context.Context, op *berth.VolumeOperation, status berth.VolumeOperationStatus) error {
	if equality.Semantic.DeepEqual(status, op.Status) {
		return nil
	}
	op.Status = status
	if err := r.client.Status().Update(ctx, op); err != nil {
		return client.IgnoreNotFound(err)
	}
	if c := meta.FindStatusCondition(status.Conditions, berth.ConditionComplete); operation.Finished(op) {
		log.FromContext(ctx).Info("Operation finished",
			"action", status.Action, "target", status.Target, "reason", c.Reason, "message", c.Message)
	}
	return nil
}

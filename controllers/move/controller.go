// Package move carries out moves, relocations and drains, and asks for those that need no person.
package move

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/telemetry"
	"berth.dev/berth/internal/core/move"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=berth.dev,resources=volumeoperations,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups=berth.dev,resources=volumeoperations/status,verbs=update
// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=get;list;watch;update
// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create
// +kubebuilder:rbac:groups=apps,resources=statefulsets;deployments,verbs=list
// +kubebuilder:rbac:groups=batch,resources=cronjobs;jobs,verbs=list

const retryEvery = 40 * time.Millisecond

// reconciler's requests are named by an operation's UID, which the ledgers have after it is deleted.
type reconciler struct {
	client   client.Client
	live     client.Reader
	view     *view.View
	events   events.EventRecorder
	timeouts plan.Timeouts
	idle     idleness
	doer     write.Doer
	// starting is held while a move chooses its target, so that each sees those before it.
	starting sync.Mutex
	// retries spaces out those that find it held, of which many drains at once make hundreds.
	retries *rate.Limiter
}

// Setup adds the controllers to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, v *view.View, doer write.Doer, timeouts plan.Timeouts) error {
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), view: v, events: mgr.GetEventRecorder("berth"),
		doer: doer, timeouts: timeouts,
		idle: idleness{last: map[types.UID]sign{}}, retries: rate.NewLimiter(rate.Every(retryEvery), 1),
	}
	moves := r.watch(ctrl.NewControllerManagedBy(mgr).Named("move")).WithOptions(retry.Controller(16, 10*time.Second))
	return errors.Join(moves.Complete(r), setupAutomatic(mgr, r))
}

func (r *reconciler) options() move.Options {
	return move.Options{Answer: r.timeouts.Open, Now: time.Now(), NewID: volumes.NewID}
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	// The cache only says whether there may be something to do. What is done rests on live objects.
	o, err := r.observe(ctx, r.view, types.UID(req.Name))
	if err != nil {
		return ctrl.Result{}, err
	}
	if step, err := r.next(o); err == nil && idle(step, o.Operation) {
		return ctrl.Result{RequeueAfter: step.Alarm.After}, nil
	}
	if op := o.Operation; op != nil && op.Spec.Drain == nil && op.Status.StartTime == nil {
		// To wait here would take a worker from moves whose pods are stopped.
		if !r.starting.TryLock() {
			return ctrl.Result{RequeueAfter: retryEvery + r.retries.Reserve().Delay()}, nil
		}
		defer r.starting.Unlock()
	}
	if o, err = r.observe(ctx, r.live, o.UID); err != nil {
		return ctrl.Result{}, err
	}
	return r.advance(ctx, o)
}

// idle reports whether a step would change nothing. The operation may be nil.
func idle(step *move.Step, op *berth.VolumeOperation) bool {
	unchanged := op == nil || operation.Finished(op) || equality.Semantic.DeepEqual(step.Status, op.Status)
	return step.Needs == 0 && len(step.Actions) == 0 && unchanged
}

func (r *reconciler) advance(ctx context.Context, o *observation) (ctrl.Result, error) {
	step, err := r.decide(ctx, o)
	if err == nil {
		err = r.take(ctx, o, step)
	}
	if err != nil && o.Operation != nil && write.Denied(err) && !operation.Finished(o.Operation) {
		err = errors.Join(err, r.record(ctx, o, operation.Stall(o.Operation, time.Now(), err)))
	}
	if apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) {
		// A pod may be stopped, so this does not wait for the winner's write to be seen.
		return ctrl.Result{RequeueAfter: 20 * time.Millisecond}, nil
	} else if err != nil {
		return retry.Result(0, err)
	}
	return retry.Result(step.Alarm.After, r.record(ctx, o, step.Status))
}

// take carries a step out. Why a move is undone is recorded first, since undoing it removes the evidence.
func (r *reconciler) take(ctx context.Context, o *observation, step *move.Step) (err error) {
	undoing := step.Status.Move != nil && step.Status.Move.Failure != "" && step.Status.CompletionTime == nil
	if undoing {
		err = r.record(ctx, o, step.Status)
	} else {
		err = r.act(ctx, step.Actions)
	}
	if err == nil {
		for _, n := range step.Notices {
			write.Event(r.events, n)
		}
	}
	if undoing {
		// A status that cannot be written must not keep a source closed.
		err = errors.Join(err, r.act(ctx, step.Actions))
	}
	return err
}

func (r *reconciler) next(o *observation) (*move.Step, error) {
	if op := o.Operation; op != nil && op.Spec.Drain != nil {
		return move.Drain(&o.World, o.started, r.options()), nil
	}
	return move.Next(&o.World, r.options())
}

// decide makes the readings that a step asks for, until one asks for none.
func (r *reconciler) decide(ctx context.Context, o *observation) (step *move.Step, err error) {
	for {
		if step, err = r.next(o); err != nil || step.Needs == 0 {
			return step, err
		}
		if err := r.read(ctx, o, step); err != nil {
			return nil, err
		}
	}
}

func (r *reconciler) record(ctx context.Context, o *observation, status berth.VolumeOperationStatus) error {
	op := o.Operation
	if op == nil || operation.Finished(op) || equality.Semantic.DeepEqual(status, op.Status) {
		return nil
	}
	op = op.DeepCopy()
	op.Status = status
	if err := r.client.Status().Update(ctx, op); err != nil {
		return client.IgnoreNotFound(err)
	}
	if o.Operation = op; operation.Finished(op) {
		telemetry.Moved(op)
		log.FromContext(ctx).Info("Operation finished",
			"action", status.Action, "target", status.Target, "message", operation.Message(op))
	}
	return nil
}

func (r *reconciler) act(ctx context.Context, actions []plan.Action) error {
	return r.doer.Do(ctx, &plan.Plan{Actions: actions})
}

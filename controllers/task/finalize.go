package task

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
)

// keepFinalizer holds a task only if something must happen when it is deleted.
func (r *reconciler) keepFinalizer(ctx context.Context, o *observation) (changed bool, err error) {
	want := o.Task.Spec.Retention.WhenDeleted.Releases()
	if want == controllerutil.ContainsFinalizer(o.Task, berth.FinalizerRetention) {
		return false, nil
	}
	var change plan.Action = plan.RemoveFinalizer{Object: o.Task, Name: berth.FinalizerRetention}
	if want {
		change = plan.AddFinalizer{Object: o.Task, Name: berth.FinalizerRetention}
	}
	err = client.IgnoreNotFound(r.Doer.DoOne(ctx, change))
	if o.Problem = refusalOf(err, "change the task's finalizers"); o.Problem != nil {
		return false, nil
	}
	return true, err
}

// finalize cleans up after a task that is going or gone.
func (r *reconciler) finalize(ctx context.Context, o *observation) (time.Duration, error) {
	if len(instance.Leftovers(&o.World)) == 0 && !o.Finalizing() {
		return 0, nil
	}
	if err := r.read(ctx, o, plan.ReadLive); err != nil || !o.Ending() {
		return time.Second, err
	}
	freeing := r.Doer.DoEach(ctx, instance.Leftovers(&o.World))
	if !o.Finalizing() {
		return 0, freeing
	}
	err := r.applyWhenDeleted(ctx, o)
	if err != nil {
		r.Doer.Warn(o.Task, berth.ReasonStopping, "the task waits for its claims to be deleted: "+err.Error())
	}
	return time.Second, errors.Join(freeing, err)
}

func (r *reconciler) applyWhenDeleted(ctx context.Context, o *observation) error {
	live := r.View.Begin(ctx).Live()
	unowned := func(rev *appsv1.ControllerRevision) bool { return metav1.GetControllerOf(rev) == nil }
	how := instance.Deletion{
		CRDEnding: live.CRDEnding("statefultasks." + berth.GroupVersion.Group),
		// The garbage collector may have finished orphaning already. A task always has a revision to show it.
		Orphaned: slices.ContainsFunc(live.Revisions(o.key), unowned),
	}
	if err := live.Err(); err != nil {
		return err
	}
	orders, done := instance.WhenDeleted(&o.World, how, time.Now())
	if err := r.Doer.DoEach(ctx, orders); err != nil || !done {
		return err
	}
	if kept := instance.Inherited(&o.World); kept != nil {
		r.Doer.Warn(o.Task, kept.Reason, kept.Message)
	}
	return r.Doer.DoOne(ctx, plan.RemoveFinalizer{Object: o.Task, Name: berth.FinalizerRetention})
}

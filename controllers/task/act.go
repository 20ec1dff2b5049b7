package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/view"
)

// act carries out a plan, and keeps what the API server refused for the next status.
func (r *reconciler) act(ctx context.Context, o *observation, p *instance.Plan) error {
	var errs []error
	var refused *berth.Cause
	for _, list := range p.Lists() {
		for _, action := range list {
			if err := r.apply(ctx, action); err != nil {
				refused, errs = cmp.Or(refused, refusalOf(err, describe(action))), append(errs, err)
				break
			}
			o.memory.noteStart(action, time.Now())
		}
	}
	o.memory.acted(p, refused, o.Task.RunsToCompletion())
	if refused == nil {
		return errors.Join(errs...)
	}
	r.queue.yield(o.key)
	// On its own, so that a conflict beside it cannot take away its back-off.
	return errors.New(refused.Message)
}

// errTwoBudgets wraps the error that Kubernetes gives when several disruption budgets cover a pod.
var errTwoBudgets = errors.New("cannot be evicted")

// apply makes one write. An eviction that the budget does not allow is no fault: the plan has set its alarm.
func (r *reconciler) apply(ctx context.Context, action plan.Action) error {
	err := r.Doer.DoOne(ctx, action)
	switch eviction, evicts := action.(plan.EvictPod); {
	case evicts && apierrors.IsTooManyRequests(err):
		return r.finishCharged(ctx, eviction)
	case evicts && apierrors.IsInternalError(err):
		return fmt.Errorf("pod %s %w: %w", eviction.Pod.Name, errTwoBudgets, err)
	default:
		return err
	}
}

// finishCharged deletes a pod whose eviction was charged to the budget and then cut short, as by a crash.
// Kubernetes would refuse another for two minutes, and counts the pod as gone until then.
func (r *reconciler) finishCharged(ctx context.Context, eviction plan.EvictPod) error {
	pod := eviction.Pod
	budget, err := view.Find[policyv1.PodDisruptionBudget](ctx, r.View, pod.Namespace, pod.Labels[berth.LabelTask])
	if budget == nil {
		return err
	}
	at, charged := budget.Status.DisruptedPods[pod.Name]
	if !charged || at.Before(&pod.CreationTimestamp) || time.Since(at.Time) > time.Minute {
		return nil
	}
	return r.Doer.DoOne(ctx, plan.DeletePod{Pod: pod, Why: eviction.Why})
}

// describe words an action so that it follows "refused to".
func describe(action plan.Action) string {
	switch a := action.(type) {
	case plan.GiveUpClaim:
		return "give up " + nameOf(a.Claim)
	case plan.Create:
		return "create " + nameOf(a.Object)
	case plan.Patch:
		return a.Verb + " " + nameOf(a.Object)
	case plan.Annotate:
		return "annotate " + nameOf(a.Object)
	case plan.RemoveFinalizer:
		return "change " + nameOf(a.Object)
	case plan.DeleteUnchanged:
		return "delete " + nameOf(a.Object)
	case plan.DeletePod:
		return "delete " + nameOf(a.Pod)
	case plan.EvictPod:
		return "evict " + nameOf(a.Pod)
	default:
		return "make a change"
	}
}

func nameOf(o plan.Object) string {
	switch o.(type) {
	case *berth.StatefulTask:
		return "the task at the end of its time to live"
	case *corev1.PersistentVolumeClaim:
		return "claim " + o.GetName()
	case *corev1.PersistentVolume:
		return "PersistentVolume " + o.GetName()
	default:
		return "pod " + o.GetName()
	}
}

// refusalOf words any answer of the API server's that a person should see. It is nil for a lost race,
// and for a request that got no answer.
func refusalOf(err error, what string) *berth.Cause {
	var answer apierrors.APIStatus
	switch {
	case !errors.As(err, &answer), apierrors.IsConflict(err):
		return nil
	case errors.Is(err, errTwoBudgets):
		return berth.Because(berth.ReasonNameConflict, "%v", err)
	case apierrors.IsAlreadyExists(err):
		return berth.Because(berth.ReasonNameConflict,
			"cannot %s: one of that name exists and is not this task's; remove it, or rename the task", what)
	default:
		return berth.Because(berth.ReasonCreateRefused, "the API server refused to %s: %v", what, err)
	}
}

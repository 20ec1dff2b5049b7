package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// apply makes one write, and says in words what it was.
func apply(ctx context.Context, c client.Client, action instance.Action) (what string, err error) {
	patchPod := func(pod *corev1.Pod, change func(*corev1.Pod)) (string, error) {
		return "change pod " + pod.Name, client.IgnoreNotFound(write.Patch(ctx, c, pod, change))
	}
	annotate := func(kind string, o client.Object, values map[string]string) (string, error) {
		return "annotate " + kind + " " + o.GetName(), client.IgnoreNotFound(write.Annotate(ctx, c, o, values))
	}
	switch a := action.(type) {
	case instance.Order:
		return "give up claim " + a.Volume().Claim.Name, carryOut(ctx, c, a)
	case instance.CreateClaim:
		return "create claim " + a.Claim.Name, c.Create(ctx, a.Claim)
	case instance.GrowClaim:
		return "grow claim " + a.Claim.Name, write.Patch(ctx, c, a.Claim, func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = a.Size
		})
	case instance.AnnotateClaim:
		return annotate("claim", a.Claim, a.Values)
	case instance.MarkClaim:
		return "label claim " + a.Claim.Name, write.Patch(ctx, c, a.Claim, func(claim *corev1.PersistentVolumeClaim) {
			claims.AddMetadata(claim, a.Metadata)
		})
	case instance.WithdrawOrder:
		return annotate("PersistentVolume", a.PV, map[string]string{berth.AnnotationReleaseOrder: ""})
	case instance.CreatePod:
		return "create pod " + a.Pod.Name, c.Create(ctx, a.Pod)
	case instance.CreateHook:
		return "create hook pod " + a.Pod.Name, c.Create(ctx, a.Pod)
	case instance.ExpireTask:
		return "delete the task at the end of its time to live", write.DeleteUnchanged(ctx, c, a.Task)
	case instance.DeletePod:
		return "delete pod " + a.Pod.Name, write.Delete(ctx, c, a.Pod)
	case instance.WithdrawPod:
		return "delete pod " + a.Pod.Name, write.DeleteUnchanged(ctx, c, a.Pod)
	case instance.ForcePod:
		return "delete pod " + a.Pod.Name, write.Delete(ctx, c, a.Pod, client.GracePeriodSeconds(0))
	case instance.EvictPod:
		return "evict pod " + a.Pod.Name, evict(ctx, c, a.Pod)
	case instance.AnnotatePod:
		return annotate("pod", a.Pod, a.Values)
	case instance.ReleasePod:
		return patchPod(a.Pod, func(pod *corev1.Pod) { controllerutil.RemoveFinalizer(pod, berth.FinalizerOutcome) })
	case instance.DismissPod:
		return patchPod(a.Pod, func(pod *corev1.Pod) { delete(pod.Labels, berth.LabelMember) })
	case instance.AdoptPod:
		return patchPod(a.Pod, func(pod *corev1.Pod) {
			pod.OwnerReferences = append(pod.OwnerReferences, instance.OwnedBy(a.Task)...)
		})
	default:
		return "", fmt.Errorf("there is no way to apply a %T", action)
	}
}

// carryOut is the only place where the controller supersedes or deletes a claim.
func carryOut(ctx context.Context, c client.Client, order instance.Order) error {
	v, cause := order.Volume(), string(order.Cause())
	if order.Successor() > 0 {
		// Only if it is unchanged, since a request to replace can be taken back.
		return write.Patch(ctx, c, v.Claim, func(claim *corev1.PersistentVolumeClaim) {
			successor := strconv.Itoa(int(order.Successor()))
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, berth.AnnotationSupersededBy, successor)
			delete(claim.Annotations, berth.AnnotationReleaseOrder)
			if cause != "" {
				claim.Annotations[berth.AnnotationReleaseOrder] = cause
			}
		})
	}
	if v.Claim.Spec.VolumeName == "" {
		return write.DeleteUnchanged(ctx, c, v.Claim)
	}
	// The order goes on the PersistentVolume, which outlives the claim and which no tenant can write,
	// and only if that is bound to this very claim.
	if pv := v.PV; v.NodeName != "" && pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == v.Claim.UID {
		err := write.Annotate(ctx, c, pv, map[string]string{berth.AnnotationReleaseOrder: cause})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	log.FromContext(ctx).Info("Deleting claim", "claim", v.Claim.Name, "orderedBy", cause)
	return write.Delete(ctx, c, v.Claim)
}

// errTwoBudgets wraps the error that Kubernetes gives when several disruption budgets cover a pod.
var errTwoBudgets = errors.New("cannot be evicted")

// errBudgetSpent is no fault: the plan has set its alarm, and tries again.
var errBudgetSpent = errors.New("the disruption budget allows no eviction now")

func evict(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	switch err := write.Evict(ctx, c, pod); {
	case apierrors.IsTooManyRequests(err):
		return finishChargedEviction(ctx, c, pod)
	case apierrors.IsInternalError(err):
		return fmt.Errorf("pod %s %w: %w", pod.Name, errTwoBudgets, err)
	default:
		return err
	}
}

// finishChargedEviction deletes a pod whose eviction was charged to the budget and then cut short, as
// by a crash. Kubernetes would refuse another for two minutes, and counts the pod as gone until then.
func finishChargedEviction(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	budget, err := view.Find[policyv1.PodDisruptionBudget](ctx, c, pod.Namespace, pod.Labels[berth.LabelTask])
	if budget == nil {
		return cmp.Or(err, errBudgetSpent)
	}
	at, charged := budget.Status.DisruptedPods[pod.Name]
	if !charged || at.Before(&pod.CreationTimestamp) || time.Since(at.Time) > time.Minute {
		return errBudgetSpent
	}
	return write.Delete(ctx, c, pod)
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

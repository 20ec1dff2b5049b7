package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// action is one write that a plan asks for.
type action interface {
	apply(context.Context, client.Client) error
	// grave reports whether it may be done only on what the API server itself has said.
	grave() bool
}

// act carries out a plan, and keeps what the API server refused for the next status.
func (r *reconciler) act(ctx context.Context, key client.ObjectKey, p *plan) error {
	var errs []error
	var refused *issue
	for _, list := range p.actions {
		for _, a := range list {
			err := a.apply(ctx, r.client)
			if err == nil {
				continue
			}
			var no refusal
			if errors.As(err, &no) {
				refused = &no.issue
			}
			errs = append(errs, err)
			break
		}
	}
	r.queue.refuse(key, refused)
	if refused != nil {
		// On its own, so that a conflict beside it cannot take away its back-off.
		return errors.New(refused.message)
	}
	return errors.Join(errs...)
}

// refusal is an answer from the API server that a person should see.
type refusal struct{ issue }

func (r refusal) Error() string { return r.message }

func explained(err error, what string) error {
	switch {
	case apierrors.IsAlreadyExists(err):
		return refusal{issue{berth.ReasonNameConflict, what + " exists and is not this task's; remove it, or rename the task"}}
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err):
		return refusal{issue{berth.ReasonCreateRefused, err.Error()}}
	default:
		return err
	}
}

type (
	createClaim struct{ claim *corev1.PersistentVolumeClaim }
	createPod   struct{ pod *corev1.Pod }
	deletePod   struct{ pod *corev1.Pod }
	// withdrawPod deletes a pod only if it is still as unscheduled as it was seen.
	withdrawPod struct{ pod *corev1.Pod }
	evictPod    struct{ pod *corev1.Pod }
	forcePod    struct{ pod *corev1.Pod }
	// releasePod takes off the finalizer, and dismissPod the member label.
	releasePod struct{ pod *corev1.Pod }
	dismissPod struct{ pod *corev1.Pod }
	adoptPod   struct {
		pod  *corev1.Pod
		task *berth.StatefulTask
	}
	annotate struct {
		object client.Object
		values map[string]string
	}
	// markClaim annotates a claim only if it is unchanged, since a request to replace can be taken back.
	markClaim struct {
		claim  *corev1.PersistentVolumeClaim
		values map[string]string
	}
	growClaim struct {
		claim *corev1.PersistentVolumeClaim
		size  resource.Quantity
	}
	deleteClaim struct {
		cluster.Volume
		cause berth.ReleaseCause
	}
	withdrawOrder struct{ pv *corev1.PersistentVolume }
)

func (createClaim) grave() bool   { return true }
func (createPod) grave() bool     { return true }
func (deletePod) grave() bool     { return true }
func (withdrawPod) grave() bool   { return true }
func (evictPod) grave() bool      { return true }
func (forcePod) grave() bool      { return true }
func (releasePod) grave() bool    { return false }
func (dismissPod) grave() bool    { return true }
func (adoptPod) grave() bool      { return true }
func (annotate) grave() bool      { return true }
func (markClaim) grave() bool     { return true }
func (growClaim) grave() bool     { return true }
func (deleteClaim) grave() bool   { return true }
func (withdrawOrder) grave() bool { return true }

func (a createClaim) apply(ctx context.Context, c client.Client) error {
	return explained(c.Create(ctx, a.claim), "claim "+a.claim.Name)
}

func (a createPod) apply(ctx context.Context, c client.Client) error {
	return explained(c.Create(ctx, a.pod), "pod "+a.pod.Name)
}

func (a deletePod) apply(ctx context.Context, c client.Client) error {
	return write.Delete(ctx, c, a.pod)
}

func (a withdrawPod) apply(ctx context.Context, c client.Client) error {
	return write.DeleteUnchanged(ctx, c, a.pod)
}

func (a forcePod) apply(ctx context.Context, c client.Client) error {
	return write.Delete(ctx, c, a.pod, client.GracePeriodSeconds(0))
}

func (a evictPod) apply(ctx context.Context, c client.Client) error {
	eviction := &policyv1.Eviction{DeleteOptions: metav1.NewPreconditionDeleteOptions(string(a.pod.UID))}
	switch err := c.SubResource("eviction").Create(ctx, a.pod.DeepCopy(), eviction); {
	case apierrors.IsTooManyRequests(err):
		// The budget is spent; the plan has set its alarm.
		return a.finishCharged(ctx, c)
	case apierrors.IsNotFound(err):
		return nil
	case apierrors.IsInternalError(err):
		return refusal{issue{berth.ReasonNameConflict, fmt.Sprintf("pod %s cannot be evicted: %v", a.pod.Name, err)}}
	default:
		return err
	}
}

// finishCharged deletes a pod whose eviction was charged to the budget and then cut short, as by a
// crash. Kubernetes would refuse another for two minutes, and counts the pod as gone until then.
func (a evictPod) finishCharged(ctx context.Context, c client.Client) error {
	budget, err := view.Find[policyv1.PodDisruptionBudget](ctx, c, a.pod.Namespace, a.pod.Labels[berth.LabelTask])
	if budget == nil {
		return err
	}
	if at, charged := budget.Status.DisruptedPods[a.pod.Name]; !charged || at.Before(&a.pod.CreationTimestamp) || time.Since(at.Time) > time.Minute {
		return nil
	}
	return write.Delete(ctx, c, a.pod)
}

func (a releasePod) apply(ctx context.Context, c client.Client) error {
	return client.IgnoreNotFound(write.Patch(ctx, c, a.pod, func(pod *corev1.Pod) { controllerutil.RemoveFinalizer(pod, berth.FinalizerOutcome) }))
}

func (a dismissPod) apply(ctx context.Context, c client.Client) error {
	return client.IgnoreNotFound(write.Patch(ctx, c, a.pod, func(pod *corev1.Pod) { delete(pod.Labels, berth.LabelMember) }))
}

func (a adoptPod) apply(ctx context.Context, c client.Client) error {
	return client.IgnoreNotFound(write.Patch(ctx, c, a.pod, func(pod *corev1.Pod) { pod.OwnerReferences = append(pod.OwnerReferences, ownedBy(a.task)...) }))
}

func (a annotate) apply(ctx context.Context, c client.Client) error {
	return client.IgnoreNotFound(write.Annotate(ctx, c, a.object, a.values))
}

func (a markClaim) apply(ctx context.Context, c client.Client) error {
	return write.Patch(ctx, c, a.claim, func(claim *corev1.PersistentVolumeClaim) {
		for key, value := range a.values {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value)
		}
	})
}

func (a growClaim) apply(ctx context.Context, c client.Client) error {
	return explained(write.Patch(ctx, c, a.claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = a.size
	}), "")
}

// apply puts the order on the PersistentVolume, which outlives the claim and which no tenant can
// write, and only if that is bound to this very claim.
func (a deleteClaim) apply(ctx context.Context, c client.Client) error {
	if unbound(a.Volume) {
		return write.DeleteUnchanged(ctx, c, a.Claim)
	}
	if pv := a.PV; a.NodeName != "" && pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == a.Claim.UID {
		if err := write.Annotate(ctx, c, pv, map[string]string{berth.AnnotationReleaseOrder: string(a.cause)}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	log.FromContext(ctx).Info("Deleting claim", "claim", a.Claim.Name, "orderedBy", a.cause)
	return write.Delete(ctx, c, a.Claim)
}

func (a withdrawOrder) apply(ctx context.Context, c client.Client) error {
	return client.IgnoreNotFound(write.Annotate(ctx, c, a.pv, map[string]string{berth.AnnotationReleaseOrder: ""}))
}

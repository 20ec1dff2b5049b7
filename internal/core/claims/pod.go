package claims

import (
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
)

// Of yields a pod's volumes that are claims: the volume's name, and the claim's.
func Of(pod *corev1.Pod) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for i := range pod.Spec.Volumes {
			v := &pod.Spec.Volumes[i]
			if v.PersistentVolumeClaim != nil && !yield(v.Name, v.PersistentVolumeClaim.ClaimName) {
				return
			}
			if v.Ephemeral != nil && !yield(v.Name, ephemeral.VolumeClaimName(pod, v)) {
				return
			}
		}
	}
}

// Ephemeral reports whether a claim was made for one of the pod's ephemeral volumes.
func Ephemeral(pod *corev1.Pod, c *corev1.PersistentVolumeClaim) bool {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.Ephemeral != nil && ephemeral.VolumeClaimName(pod, v) == c.Name {
			return ephemeral.VolumeIsForPod(pod, c) == nil
		}
	}
	return false
}

// Ended reports whether a pod will run no container again.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// ForceDeleted reports whether only finalizers keep a pod. The API server forces a pod out in two writes, so a
// request that is cut short leaves it with no grace period and no finalizer, until it is deleted again.
func ForceDeleted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 && len(pod.Finalizers) > 0
}

// Started reports whether any container of the pod has ever run, and so may have written.
func Started(pod *corev1.Pod) bool {
	hasRun := func(s corev1.ContainerStatus) bool {
		return s.State.Running != nil || s.State.Terminated != nil || s.LastTerminationState.Terminated != nil
	}
	return pod.Status.Phase == corev1.PodRunning || pod.Status.Phase == corev1.PodSucceeded ||
		slices.ContainsFunc(pod.Status.InitContainerStatuses, hasRun) ||
		slices.ContainsFunc(pod.Status.ContainerStatuses, hasRun)
}

// Owner is the user that should own a volume: that of the first container to mount it, else the pod's.
func Owner(pod *corev1.Pod, volume string) *int64 {
	for _, c := range pod.Spec.Containers {
		for _, mount := range c.VolumeMounts {
			if mount.Name == volume && c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil {
				return c.SecurityContext.RunAsUser
			}
		}
	}
	if pod.Spec.SecurityContext != nil {
		return pod.Spec.SecurityContext.RunAsUser
	}
	return nil
}

// Sidecars lists a pod's init containers that run beside its work, with only what shows them to be that.
func Sidecars(pod *corev1.Pod) (sidecars []corev1.Container) {
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			sidecars = append(sidecars, corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy})
		}
	}
	return sidecars
}

// RunsToEnd reports whether a pod does a piece of work, and ends. Whatever made it may count a stop as a failure.
func RunsToEnd(pod *corev1.Pod) bool {
	owner, policy := metav1.GetControllerOf(pod), pod.Spec.RestartPolicy
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure ||
		(owner != nil && owner.Kind == "Job")
}

// Awaited reports whether a move or a copy waits for a pod to end, and never stops it. One that has no node yet
// has mounted nothing, and may be waiting for that very move.
func Awaited(pod *corev1.Pod) bool {
	return RunsToEnd(pod) && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !Ended(pod)
}

// WaitFor says which of some pods is awaited, or returns "".
func WaitFor(pods []*corev1.Pod) string {
	if i := slices.IndexFunc(pods, Awaited); i >= 0 {
		return fmt.Sprintf("waiting for pod %s to end, since a stop would fail its work", pods[i].Name)
	}
	return ""
}

// Remade says why a pod that will not end by itself must not be stopped for a move or a copy.
func Remade(pod *corev1.Pod) error {
	if metav1.GetControllerOf(pod) == nil && pod.DeletionTimestamp == nil && !RunsToEnd(pod) {
		return fmt.Errorf("pod %s has no controller, so nothing would make it again; delete it first", pod.Name)
	}
	return nil
}

// Stopping reports whether a pod has been told to stop.
func Stopping(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// Uses reports whether a pod names a claim.
func Uses(pod *corev1.Pod, claim berth.ClaimRef) bool {
	for _, name := range Of(pod) {
		if name == claim.Name && pod.Namespace == claim.Namespace {
			return true
		}
	}
	return false
}

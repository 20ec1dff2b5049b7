package instance

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

// Budgeted counts the instances that a task's disruption budget covers: those that the spec asks for, and
// those that are still members of their cluster until a hook has removed them.
func Budgeted(t *berth.StatefulTask) int32 {
	indexes := t.Spec.Indexes()
	count := len(indexes)
	for _, in := range t.Status.Instances {
		if t.Spec.Hooks.BeforeRetire != nil && !hookDone(&in) && !slices.Contains(indexes, in.Index) {
			count++
		}
	}
	return int32(count)
}

// OwnStop reports whether Berth itself may stop a pod that protectFromDrain keeps others from evicting.
// If that uses up some of maxUnavailable, it returns the budget with the pod charged to it.
func OwnStop(
	budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, now time.Time,
) (allowed bool, charged *policyv1.PodDisruptionBudget) {
	most, protected := claims.Number(budget.Annotations[berth.AnnotationOwnStops])
	if !protected || budget.Status.ObservedGeneration != budget.Generation {
		return false, nil
	}
	at, listed := budget.Status.DisruptedPods[pod.Name]
	if _, ready := readySince(pod); !ready || (listed && !at.Before(&pod.CreationTimestamp)) {
		return true, nil
	}
	if down := budget.Status.DesiredHealthy - budget.Status.CurrentHealthy; down >= most {
		return false, nil
	}
	charged = budget.DeepCopy()
	charged.Status.CurrentHealthy = max(0, charged.Status.CurrentHealthy-1)
	if charged.Status.DisruptedPods == nil {
		charged.Status.DisruptedPods = map[string]metav1.Time{}
	}
	charged.Status.DisruptedPods[pod.Name] = metav1.NewTime(now)
	return true, charged
}

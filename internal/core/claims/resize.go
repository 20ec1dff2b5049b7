package claims

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AsksToGrow reports whether a bound claim requests more than it has.
func AsksToGrow(c *corev1.PersistentVolumeClaim) bool {
	return c.Status.Phase == corev1.ClaimBound && Bytes(c) > c.Status.Capacity.Storage().Value()
}

// MarkWaitingToGrow writes in a claim's status, as CSI's resizer would, why it has not grown.
func MarkWaitingToGrow(c *corev1.PersistentVolumeClaim, why string, infeasible bool, now time.Time) {
	state := corev1.PersistentVolumeClaimControllerResizeInProgress
	if infeasible {
		state = corev1.PersistentVolumeClaimControllerResizeInfeasible
	}
	c.Status.AllocatedResources = corev1.ResourceList{corev1.ResourceStorage: *c.Spec.Resources.Requests.Storage()}
	c.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: state}
	setCondition(c, corev1.PersistentVolumeClaimResizing, "", now)
	setCondition(c, corev1.PersistentVolumeClaimControllerResizeError, why, now)
}

// MarkGrown writes the size that a claim's volume now has, and ends what MarkWaitingToGrow began.
func MarkGrown(c *corev1.PersistentVolumeClaim, size resource.Quantity) {
	c.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: size}
	// A ResourceQuota counts this, and a Mount disk may be much larger than what was asked for.
	if asked := *c.Spec.Resources.Requests.Storage(); Bytes(c) < size.Value() {
		size = asked
	}
	c.Status.AllocatedResources = corev1.ResourceList{corev1.ResourceStorage: size}
	c.Status.AllocatedResourceStatuses = nil
	c.Status.Conditions = slices.DeleteFunc(c.Status.Conditions, func(had corev1.PersistentVolumeClaimCondition) bool {
		return had.Type == corev1.PersistentVolumeClaimResizing ||
			had.Type == corev1.PersistentVolumeClaimControllerResizeError
	})
}

// WaitsToGrow reports whether MarkWaitingToGrow has been at a claim last.
func WaitsToGrow(c *corev1.PersistentVolumeClaim) bool {
	return conditionIndex(c, corev1.PersistentVolumeClaimControllerResizeError) >= 0
}

func conditionIndex(c *corev1.PersistentVolumeClaim, kind corev1.PersistentVolumeClaimConditionType) int {
	return slices.IndexFunc(c.Status.Conditions, func(had corev1.PersistentVolumeClaimCondition) bool {
		return had.Type == kind
	})
}

func setCondition(
	c *corev1.PersistentVolumeClaim, kind corev1.PersistentVolumeClaimConditionType, message string, now time.Time,
) {
	if i := conditionIndex(c, kind); i >= 0 {
		c.Status.Conditions[i].Message = message
		return
	}
	c.Status.Conditions = append(c.Status.Conditions, corev1.PersistentVolumeClaimCondition{
		Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now), Message: message,
	})
}

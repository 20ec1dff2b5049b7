package instance

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/plan"
)

// Notices tells of each reason that is new since the status before, once.
func Notices(t *berth.StatefulTask, before berth.StatefulTaskStatus) (notices []notice.Notice) {
	told := map[string]bool{}
	tell := func(reason, message string) {
		if !told[reason] {
			told[reason] = true
			notices = append(notices, notice.Notice{Regarding: t, Type: eventType(t, reason), Reason: reason, Message: message})
		}
	}
	was := map[int32]string{}
	for _, in := range before.Instances {
		was[in.Index] = in.Reason
	}
	for _, in := range t.Status.Instances {
		if in.Reason != was[in.Index] && worthTelling(in.Reason) && in.Message != "" {
			tell(in.Reason, fmt.Sprintf("instance %d: %s", in.Index, in.Message))
		}
	}
	ready := changed(before, t.Status, berth.ConditionReady)
	if ready != nil && (ready.Status == metav1.ConditionTrue || worthTelling(ready.Reason)) {
		tell(ready.Reason, ready.Message)
	}
	return notices
}

// explainStops gives each stop of a pod its reason, once the status is decided.
func (d *decider) explainStops() {
	for _, list := range d.PerInstance {
		for i, action := range list {
			switch stop := action.(type) {
			case plan.DeletePod:
				list[i] = plan.DeletePod{Pod: stop.Pod, Why: d.whyStopped(stop.Pod)}
			case plan.EvictPod:
				list[i] = plan.EvictPod{Pod: stop.Pod, Why: d.whyStopped(stop.Pod)}
			}
		}
	}
}

// whyStopped is empty for a pod that has ended or is stopping already, which so gets no event.
func (d *decider) whyStopped(pod *corev1.Pod) string {
	if claims.Ended(pod) || claims.Stopping(pod) {
		return ""
	}
	id, _ := claims.InstanceOf(pod.Labels)
	for _, in := range d.Status.Instances {
		if in.Index == id.Index && in.Reason != "" {
			return fmt.Sprintf("its instance of StatefulTask %s is %s (%s): %s", d.Task.Name, in.State, in.Reason, in.Message)
		}
	}
	return fmt.Sprintf("StatefulTask %s no longer needs it", d.Task.Name)
}

func worthTelling(reason string) bool {
	passing := diagnosis.SeverityOf(reason) == diagnosis.Passing
	asked := []string{berth.ReasonReplacing, berth.ReasonUpdating, berth.ReasonRetiring}
	return !passing || resting(reason) || slices.Contains(asked, reason)
}

func eventType(t *berth.StatefulTask, reason string) string {
	grows := reason == berth.ReasonGrowing && meta.IsStatusConditionTrue(t.Status.Conditions, berth.ConditionAdmitted)
	if grows || diagnosis.SeverityOf(reason) == diagnosis.Passing {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

// changed returns a condition if its reason is new.
func changed(before, after berth.StatefulTaskStatus, kind string) *metav1.Condition {
	was, is := meta.FindStatusCondition(before.Conditions, kind), meta.FindStatusCondition(after.Conditions, kind)
	if is == nil || (was != nil && was.Reason == is.Reason) {
		return nil
	}
	return is
}

// NewRefusal is the reason for which a task has begun to wait for disk space, if it has.
func NewRefusal(before, after berth.StatefulTaskStatus) string {
	admitted := changed(before, after, berth.ConditionAdmitted)
	if admitted == nil || admitted.Status == metav1.ConditionTrue {
		return ""
	}
	return admitted.Reason
}

// SameButForMessages reports whether two statuses differ in nothing else.
func SameButForMessages(a, b berth.StatefulTaskStatus) bool {
	return equality.Semantic.DeepEqual(withoutMessages(a), withoutMessages(b))
}

func withoutMessages(s berth.StatefulTaskStatus) *berth.StatefulTaskStatus {
	bare := s.DeepCopy()
	for i := range bare.Conditions {
		bare.Conditions[i].Message = ""
	}
	for i := range bare.Instances {
		bare.Instances[i].Message = ""
	}
	return bare
}

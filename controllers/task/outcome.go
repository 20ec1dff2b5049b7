package task

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

// noteOutcome records how the instance's pod ended, or is failing.
func (d *decider) noteOutcome(in *instance) {
	pod := in.pod
	if in.State.Finished() {
		return
	}
	if d.task.RunsToCompletion() && pod.Status.Phase == corev1.PodSucceeded {
		in.is(berth.InstanceSucceeded, berth.ReasonCompleted, "")
		return
	}
	var failures int32
	if in.Retry != nil {
		if failures = in.Retry.Failures; in.Retry.Pod == pod.UID {
			return
		}
	}
	if !d.task.RunsToCompletion() {
		if claims.Ended(pod) && pod.DeletionTimestamp == nil {
			d.retryOf(in).Failures++
			in.Retry.After = d.after(in.Retry.Failures)
		}
		return
	}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure {
			failures += s.RestartCount
		}
	}
	if pod.Status.Phase == corev1.PodFailed && !disrupted(pod) {
		failures++
	}
	if limit := ptr.Deref(d.spec.BackoffLimit, 0); failures > limit {
		in.is(berth.InstanceFailed, berth.ReasonBackoffLimitExceeded, fmt.Sprintf("it failed %d times, more than backoffLimit (%d); its last pod %s", failures, limit, ending(pod)))
	} else if claims.Ended(pod) {
		d.retryOf(in).Failures = failures
		in.Retry.After = d.after(failures)
	}
}

// disrupted reports whether a pod was stopped from outside, which is no failure of the work and must
// never count towards erasing its data.
func disrupted(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp != nil || condition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue {
		return true
	}
	// A pod that the kubelet turned away, evicted or shut down has a reason; one that exited has none.
	if pod.Status.Reason != "" {
		return pod.Status.Reason != "DeadlineExceeded"
	}
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		t := s.State.Terminated
		return t != nil && (t.Reason == "Unknown" || t.Reason == "ContainerStatusUnknown")
	})
}

// ending says how a pod ended, which outlives the pod in the task's status.
func ending(pod *corev1.Pod) string {
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, t := range []*corev1.ContainerStateTerminated{s.State.Terminated, s.LastTerminationState.Terminated} {
			if t != nil && t.ExitCode != 0 {
				return fmt.Sprintf("had container %s exit with %d (%s)", s.Name, t.ExitCode, t.Reason)
			}
		}
	}
	return fmt.Sprintf("ended as %s %s", pod.Status.Phase, pod.Status.Reason)
}

// releasable reports whether a pod has no more to tell. The kubelet reports a deleted pod's last
// phase before it cuts the grace period to zero.
func releasable(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, berth.FinalizerOutcome) && (claims.Ended(pod) || ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0)
}

// letGo takes the finalizer off a pod whose outcome is in the status that this plan writes first.
func (d *decider) letGo(in *instance, pod *corev1.Pod) {
	if releasable(pod) {
		in.do(releasePod{pod})
	}
}

// finish applies the retention policy to an instance that has ended for good. Under Retain an
// ended pod stays for its logs; under Delete it must go, or it would hold its claims.
func (d *decider) finish(in *instance) {
	policy, cause := d.spec.Retention.WhenSucceeded, berth.CauseWhenSucceeded
	if in.State == berth.InstanceFailed {
		policy, cause = d.spec.Retention.WhenFailed, berth.CauseWhenFailed
	}
	if policy == berth.Delete {
		for _, v := range d.inUse(in) {
			d.discard(in, v, cause)
		}
	}
	if pod := in.pod; pod != nil {
		d.letGo(in, pod)
		if pod.DeletionTimestamp == nil && (policy == berth.Delete || !claims.Ended(pod) || !in.wanted || in.has(terminating)) {
			in.do(deletePod{pod})
		}
	}
}

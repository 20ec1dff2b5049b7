package instance

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/core/claims"
)

// Verdict is what a pod's status says of the work in it.
type Verdict string

const (
	// Unfinished work is still running, or yet to start.
	Unfinished Verdict = "Unfinished"
	// Succeeded work ended by itself, with 0.
	Succeeded Verdict = "Succeeded"
	// Failed work ended by itself with an error, or ran past its deadline.
	Failed Verdict = "Failed"
	// Interrupted work was stopped from outside. Its exit code says nothing.
	Interrupted Verdict = "Interrupted"
)

const (
	exitKilled     = 137
	exitTerminated = 143
	// noticeLimit is the longest that a kubelet at work takes to notice an exit.
	noticeLimit = 15 * time.Second
)

// Judge gives the verdict on a whole pod.
func Judge(pod *corev1.Pod) Verdict {
	switch {
	case !claims.Ended(pod):
		return Unfinished
	case disrupted(pod):
		return Interrupted
	case pod.Status.Reason == "DeadlineExceeded":
		return Failed
	case pod.Status.Reason != "":
		// The kubelet gives a reason when it turns a pod away, evicts it or shuts it down.
		return Interrupted
	case slices.ContainsFunc(exitsOf(pod), func(e exit) bool { return e.current && e.forced(pod) }):
		return Interrupted
	case pod.Status.Phase == corev1.PodSucceeded:
		return Succeeded
	default:
		return Failed
	}
}

// JudgeRestart gives the verdict on the latest exit in a pod whose containers restart in place, and
// the time of that exit.
func JudgeRestart(pod *corev1.Pod) (Verdict, metav1.Time) {
	all := exitsOf(pod)
	if len(all) == 0 {
		return Unfinished, metav1.Time{}
	}
	latest := slices.MaxFunc(all, func(a, b exit) int {
		return cmp.Or(a.FinishedAt.Compare(b.FinishedAt.Time), cmp.Compare(a.ExitCode, b.ExitCode))
	})
	switch {
	case disrupted(pod) || latest.forced(pod) || latest.lostItsSandbox(pod):
		return Interrupted, latest.FinishedAt
	case latest.ExitCode == 0:
		return Unfinished, latest.FinishedAt
	default:
		return Failed, latest.FinishedAt
	}
}

// disrupted reports whether anyone asked for the pod to stop before it had ended.
func disrupted(pod *corev1.Pod) bool {
	// A deletion raises the generation. A kubelet that had not seen it cannot have acted on it.
	seen := pod.Status.ObservedGeneration
	endedFirst := claims.Ended(pod) && seen > 0 && seen < pod.Generation
	if pod.DeletionTimestamp != nil && !endedFirst {
		return true
	}
	return condition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
}

// exit is the last end of one container.
type exit struct {
	*corev1.ContainerStateTerminated
	container string
	// current says that the container has not been started again.
	current bool
}

// workOf lists the statuses of the containers that do a pod's work. A sidecar does not.
func workOf(pod *corev1.Pod) []corev1.ContainerStatus {
	sidecars := claims.Sidecars(pod)
	all := slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
	return slices.DeleteFunc(all, func(s corev1.ContainerStatus) bool {
		return slices.ContainsFunc(sidecars, func(c corev1.Container) bool { return c.Name == s.Name })
	})
}

func exitsOf(pod *corev1.Pod) (exits []exit) {
	for _, s := range workOf(pod) {
		if last := cmp.Or(s.State.Terminated, s.LastTerminationState.Terminated); last != nil {
			exits = append(exits, exit{ContainerStateTerminated: last, container: s.Name, current: s.State.Terminated != nil})
		}
	}
	return exits
}

// forced reports whether a container was lost in a reboot, or stopped because its sandbox had died.
func (e exit) forced(pod *corev1.Pod) bool {
	if e.Reason == "Unknown" || e.Reason == "ContainerStatusUnknown" {
		return true
	}
	sandbox := condition(pod, corev1.PodReadyToStartContainers)
	if sandbox.Status != corev1.ConditionFalse {
		return false
	}
	// A sandbox outlives work that ends by itself. Times are whole seconds, so in a tie the signal decides.
	died, ended := sandbox.LastTransitionTime.Time, e.FinishedAt.Time
	signalled := (e.ExitCode == exitKilled || e.ExitCode == exitTerminated) && e.Reason != "OOMKilled"
	wasUp := died.After(e.StartedAt.Time)
	return wasUp && (died.Before(ended) || (died.Equal(ended) && signalled))
}

// lostItsSandbox reports whether the sandbox that a container ran in has died, or been made anew.
func (e exit) lostItsSandbox(pod *corev1.Pod) bool {
	sandbox := condition(pod, corev1.PodReadyToStartContainers)
	changed := sandbox.LastTransitionTime.Time
	// A container that could not be started has the epoch for its start.
	if e.StartedAt.Unix() <= 0 || !changed.After(e.StartedAt.Time) {
		return false
	}
	// The first sandbox may be reported a moment after its containers have started.
	return sandbox.Status == corev1.ConditionFalse || !changed.Before(e.FinishedAt.Time)
}

// RunsWithoutSandbox reports whether the kubelet is about to stop a pod's work because its sandbox
// has died. The status says so only for a moment, and the work may then exit with any code.
func RunsWithoutSandbox(pod *corev1.Pod) bool {
	running := func(s corev1.ContainerStatus) bool { return s.State.Running != nil }
	return condition(pod, corev1.PodReadyToStartContainers).Status == corev1.ConditionFalse &&
		slices.ContainsFunc(workOf(pod), running)
}

// unwitnessed reports whether the kubelet was away when the pod's work ended. A shutdown that it was
// not told of leaves the same status as work that ended by itself meanwhile.
func unwitnessed(pod *corev1.Pod) bool {
	var last time.Time
	for _, e := range exitsOf(pod) {
		if e.FinishedAt.After(last) {
			last = e.FinishedAt.Time
		}
	}
	// A pod that ended in an init container was never ready, so only its sandbox shows when the kubelet
	// looked. A sidecar keeps that up for as long as it takes to stop.
	witness := corev1.ContainersReady
	if condition(pod, corev1.PodInitialized).Status == corev1.ConditionFalse && len(claims.Sidecars(pod)) == 0 {
		witness = corev1.PodReadyToStartContainers
	}
	noticed := condition(pod, witness).LastTransitionTime
	return !last.IsZero() && noticed.Sub(last) > noticeLimit
}

// failure is the exit that best explains a failed pod, if there is one.
func failure(pod *corev1.Pod) (exit, bool) {
	exits := exitsOf(pod)
	if i := slices.IndexFunc(exits, func(e exit) bool { return e.ExitCode != 0 }); i >= 0 {
		return exits[i], true
	}
	return exit{}, false
}

// ending says how a pod ended, which outlives the pod in the task's status.
func ending(pod *corev1.Pod) string {
	if e, found := failure(pod); found {
		return fmt.Sprintf("had container %s exit with %d (%s)", e.container, e.ExitCode, e.Reason)
	}
	if pod.Status.Reason != "" {
		return fmt.Sprintf("ended as %s %s", pod.Status.Phase, pod.Status.Reason)
	}
	return "was stopped"
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func readySince(pod *corev1.Pod) (time.Time, bool) {
	if pod == nil || pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning {
		return time.Time{}, false
	}
	c := condition(pod, corev1.PodReady)
	return c.LastTransitionTime.Time, c.Status == corev1.ConditionTrue
}

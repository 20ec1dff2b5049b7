package instance

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func lastExit(pod *corev1.Pod) *corev1.ContainerStateTerminated {
	return pod.Status.ContainerStatuses[0].State.Terminated
}

func TestTheVerdictOnAPod(t *testing.T) {
	sandboxDiesInTheSameSecond := func(code int32, reason string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			lastExit(pod).ExitCode, lastExit(pod).Reason = code, reason
			setCondition(pod, corev1.PodReadyToStartContainers, corev1.ConditionFalse, lastExit(pod).FinishedAt)
		}
	}
	for _, row := range []struct {
		status, variant string
		change          func(*corev1.Pod)
		want            Verdict
	}{
		{status: "succeeds", want: Succeeded},
		{status: "succeeds-then-deleted", want: Succeeded},
		{status: "fails", want: Failed},
		{status: "init-fails", want: Failed},
		{status: "deadline", want: Failed},
		{status: "crashes", want: Unfinished},
		{status: "rejected", want: Interrupted},
		{status: "evicted-exits-0", want: Interrupted},
		{status: "deleted-exits-0", want: Interrupted},
		{status: "deleted-exits-1", want: Interrupted},
		{status: "sandbox-dies-exits-0", want: Interrupted},
		{status: "sandbox-dies-exits-1", want: Interrupted},
		{status: "reboot", want: Interrupted},
		{"succeeds-then-deleted", "with no observed generation", func(pod *corev1.Pod) {
			pod.Status.ObservedGeneration = 0
		}, Interrupted},
		{"succeeds", "in a graceful shutdown", func(pod *corev1.Pod) { pod.Status.Reason = "Terminated" }, Interrupted},
		{"succeeds", "preempted", func(pod *corev1.Pod) {
			setCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue, metav1.Time{})
		}, Interrupted},
		{"succeeds", "too quickly for its sandbox to be reported", func(pod *corev1.Pod) {
			setCondition(pod, corev1.PodReadyToStartContainers, corev1.ConditionFalse, pod.CreationTimestamp)
		}, Succeeded},
		{"sandbox-dies-exits-1", "in an init container", func(pod *corev1.Pod) {
			pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = pod.Status.ContainerStatuses, nil
		}, Interrupted},
		{"fails", "by a signal, as its sandbox goes", sandboxDiesInTheSameSecond(143, "Error"), Interrupted},
		{"fails", "by itself, as its sandbox goes", sandboxDiesInTheSameSecond(1, "Error"), Failed},
		{"fails", "out of memory, as its sandbox goes", sandboxDiesInTheSameSecond(137, "OOMKilled"), Failed},
	} {
		t.Run(row.status+" "+row.variant, func(t *testing.T) {
			pod := recorded(t, row.status)
			if row.change != nil {
				row.change(pod)
			}
			NewWithT(t).Expect(Judge(pod)).To(Equal(row.want))
		})
	}
}

func TestTheVerdictOnARestart(t *testing.T) {
	for _, row := range []struct {
		status, variant string
		change          func(*corev1.Pod)
		want            Verdict
	}{
		{status: "crashes", want: Failed},
		{status: "sandbox-dies-restarts", want: Interrupted},
		{status: "reboot-restarts", want: Interrupted},
		{status: "deleted-exits-1", want: Interrupted},
		{"crashes", "before any exit", func(pod *corev1.Pod) { pod.Status.ContainerStatuses = nil }, Unfinished},
		{"crashes", "with 0", func(pod *corev1.Pod) { lastExit(pod).ExitCode = 0 }, Unfinished},
		{"crashes", "unable to start", func(pod *corev1.Pod) { lastExit(pod).StartedAt = metav1.Unix(0, 0) }, Failed},
		{"crashes", "after its sandbox was reported late", func(pod *corev1.Pod) {
			late := metav1.NewTime(lastExit(pod).StartedAt.Add(time.Second))
			setCondition(pod, corev1.PodReadyToStartContainers, corev1.ConditionTrue, late)
		}, Failed},
		{"crashes", "as a sidecar that keeps the work from starting", func(pod *corev1.Pod) {
			pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = pod.Status.ContainerStatuses, nil
			pod.Spec.InitContainers = []corev1.Container{{Name: "c0", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		}, Unfinished},
		{"crashes", "as an init container", func(pod *corev1.Pod) {
			pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = pod.Status.ContainerStatuses, nil
		}, Failed},
	} {
		t.Run(row.status+" "+row.variant, func(t *testing.T) {
			g, pod := NewWithT(t), recorded(t, row.status)
			if row.change != nil {
				row.change(pod)
			}
			verdict, _ := JudgeRestart(pod)
			g.Expect(verdict).To(Equal(row.want))
		})
	}
}

func TestOnlyRunningWorkIsWithoutItsSandbox(t *testing.T) {
	g, pod := NewWithT(t), recorded(t, "sandbox-dies-restarts")
	g.Expect(RunsWithoutSandbox(pod)).To(BeFalse())
	g.Expect(RunsWithoutSandbox(recorded(t, "succeeds"))).To(BeFalse())
	setCondition(pod, corev1.PodReadyToStartContainers, corev1.ConditionFalse, metav1.Time{})
	g.Expect(RunsWithoutSandbox(pod)).To(BeTrue())
}

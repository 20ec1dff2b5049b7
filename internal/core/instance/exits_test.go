package instance

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
)

// A count that is too high fails an instance early, and its policy may then erase the data.
func TestNoExitCountsTwice(t *testing.T) {
	type step func(*corev1.Pod)
	waits := func(containerID string, moreRestarts int32) step {
		return func(pod *corev1.Pod) {
			s := &pod.Status.ContainerStatuses[0]
			s.LastTerminationState, s.State = s.State, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}
			s.ContainerID, s.RestartCount = containerID, s.RestartCount+moreRestarts
		}
	}
	anotherEnds := func(code int32, after time.Duration) step {
		return func(pod *corev1.Pod) {
			other := pod.Status.ContainerStatuses[0].DeepCopy()
			other.Name, other.RestartCount, other.State.Terminated.ExitCode = "c1", 0, code
			other.State.Terminated.FinishedAt = metav1.NewTime(lastExit(pod).FinishedAt.Add(after))
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, *other)
		}
	}
	anotherIsLost := func(pod *corev1.Pod) {
		lost := &corev1.ContainerStateTerminated{ExitCode: exitKilled, Reason: "ContainerStatusUnknown"}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses[:1],
			corev1.ContainerStatus{Name: "c1", RestartCount: 1, State: corev1.ContainerState{Terminated: lost}})
	}
	failsAgain := func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses[0].RestartCount++
		lastExit(pod).FinishedAt = metav1.NewTime(lastExit(pod).FinishedAt.Add(10 * time.Second))
	}
	for name, row := range map[string]struct {
		then     []step
		failures int32
	}{
		"the same status":                     {[]step{func(*corev1.Pod) {}}, 1},
		"its next container is made":          {[]step{waits("containerd://next", 1)}, 1},
		"the runtime loses its containers":    {[]step{waits("", 1)}, 1},
		"another succeeds in that second":     {[]step{anotherEnds(0, 0)}, 1},
		"another succeeds later":              {[]step{anotherEnds(0, time.Second)}, 1},
		"another is lost":                     {[]step{anotherIsLost}, 1},
		"another fails":                       {[]step{anotherEnds(1, time.Second)}, 2},
		"another fails, and is lost":          {[]step{anotherEnds(1, time.Second), anotherIsLost}, 2},
		"it fails again":                      {[]step{failsAgain}, 2},
		"it fails again after another's loss": {[]step{anotherIsLost, failsAgain}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			g, in := NewWithT(t), &instance{pod: recorded(t, "crashes")}
			g.Expect(in.countExits()).To(BeTrue())
			for _, change := range row.then {
				change(in.pod)
				in.countExits()
			}
			g.Expect(in.failures()).To(Equal(row.failures))
		})
	}
}

func TestTheEndOfAPodDoesNotCountAnExitAgain(t *testing.T) {
	for name, row := range map[string]struct {
		status   string
		pod      types.UID
		before   time.Duration
		failures int32
	}{
		"an exit that was counted while the pod ran": {"fails", "db-0", 0, 0},
		"a later exit":                {"fails", "db-0", time.Second, 1},
		"an exit of another pod":      {"fails", "earlier", 0, 1},
		"a deadline after such exits": {"deadline", "db-0", 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.ran(row.status)
			s.spec.BackoffLimit = new(int32(5))
			last := metav1.NewTime(lastExit(s.Pods[0]).FinishedAt.Add(-row.before))
			s.status(0).Exits = &berth.ExitStatus{Pod: row.pod, Last: last, Failures: 1}
			NewWithT(t).Expect(s.decide().Status.Instances[0].Retry.Failures).To(Equal(row.failures))
		})
	}
}

func TestAFailureIsCountedOnlyFromALiveRead(t *testing.T) {
	for _, status := range []string{"fails", "crashes"} {
		s := newScene(t)
		s.ran(status)
		s.spec.BackoffLimit, s.Has = new(int32(5)), plan.ReadFleet|ReadAdmitted
		NewWithT(t).Expect(s.decide().Needs).To(Equal(plan.ReadLive), status)
	}
}

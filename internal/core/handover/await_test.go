package handover_test

import (
	"fmt"
	"testing"

	"berth.dev/berth/test/stage"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
)

// runsToItsEnd holds the kinds of pod that no move stops.
var runsToItsEnd = map[string]func(*corev1.Pod){
	"a workflow's": func(p *corev1.Pod) {
		p.OwnerReferences[0].Kind, p.Spec.RestartPolicy = "Workflow", corev1.RestartPolicyNever
	},
	"a Job's": func(p *corev1.Pod) {
		p.OwnerReferences[0].Kind, p.Spec.RestartPolicy = "Job", corev1.RestartPolicyOnFailure
	},
	"a bare one": func(p *corev1.Pod) { p.OwnerReferences, p.Spec.RestartPolicy = nil, corev1.RestartPolicyNever },
}

func TestAMoveWaitsForAPodThatRunsToItsEnd(t *testing.T) {
	for kind, change := range runsToItsEnd {
		for _, phase := range []berth.MovePhase{"", berth.MoveCopying, berth.MoveClosing, berth.MoveStopping} {
			t.Run(fmt.Sprint(kind, "/", phase), func(t *testing.T) {
				g, s := NewWithT(t), stage.New()
				if phase != "" {
					s.Until(g, phase)
				}
				step := s.AddPod("step", "a", "data")
				change(step)
				for range stage.Enough {
					s.Round(g, stage.Unlimited)
				}
				g.Expect(step.DeletionTimestamp).To(BeNil())
				g.Expect(operation.Finished(s.Op)).To(BeFalse(), operation.Message(s.Op))
				g.Expect(operation.Message(s.Op)).To(ContainSubstring("waiting for pod step to end"))
				g.Expect(s.StateOf(s.Source())).To(Equal(berth.VolumeMade), "the pod can mount its volume")

				step.Status.Phase = corev1.PodSucceeded
				s.Finish(g)
				g.Expect(s.Home("data")).To(Equal("b:/mnt/1"))
			})
		}
	}
}

func TestAMoveGivesWayToSuchAPodThatComesDuringItsLastPass(t *testing.T) {
	g := NewWithT(t)
	s := stage.New().Until(g, berth.MoveLastPass)
	step := s.AddPod("step", "a", "data")
	runsToItsEnd["a Job's"](step)
	s.Finish(g)
	g.Expect(s.Pods).To(ContainElement(BeIdenticalTo(step)))
	g.Expect(s.Home("data")).To(Equal("a:/mnt/1"))
}

func TestAMoveDoesNotWaitForAPodThatWaitsForANode(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.NoPods, func(s *stage.Scene) {
		runsToItsEnd["a Job's"](s.AddPod("step", "", "data"))
	})
	s.Finish(g)
	g.Expect(s.Home("data")).To(Equal("b:/mnt/1"))
}

func TestADrainMovesTheRestWhileItWaitsForAPod(t *testing.T) {
	g, s := NewWithT(t), stage.New(func(s *stage.Scene) {
		runsToItsEnd["a workflow's"](s.Pods[0])
		s.AddVolume("a", "idle", 1)
	})
	g.Expect(s.Drain()).To(ConsistOf(HaveField("Spec.Move.Claims", ConsistOf("idle"))))
	g.Expect(s.Op.Status.Drain.Stuck).To(BeEmpty())
	g.Expect(operation.Message(s.Op)).To(ContainSubstring("waiting for pod web to end"))
}

func TestADrainWaitsForAJobWhoseClaimIsEphemeral(t *testing.T) {
	g, s := NewWithT(t), stage.New(func(s *stage.Scene) {
		runsToItsEnd["a Job's"](s.Pods[0])
		s.Source().Ephemeral = true
	})
	g.Expect(s.Drain()).To(BeEmpty())
	g.Expect(operation.Message(s.Op)).To(ContainSubstring("waiting for pod web to end"))
}

func TestARollbackNeverWaitsToReplaceAPodsResults(t *testing.T) {
	for _, phase := range []berth.MovePhase{"", berth.MoveCopying} {
		g, s := NewWithT(t), stage.New(stage.RollingBack)
		if phase != "" {
			s.Until(g, phase)
		}
		runsToItsEnd["a Job's"](s.AddPod("step", "a", "data"))
		s.Finish(g)
		g.Expect(operation.Message(s.Op)).To(ContainSubstring("pod step runs to its end"), "in phase %q", phase)
	}
}

func TestARollbackStopsABatchTasksPod(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.RollingBack)
	pod := s.Pods[0]
	pod.Spec.RestartPolicy, pod.OwnerReferences[0].Kind = corev1.RestartPolicyNever, "StatefulTask"
	s.Finish(g)
	g.Expect(operation.Message(s.Op)).To(HavePrefix("rolled back"))
	g.Expect(pod.DeletionTimestamp).NotTo(BeNil())
}

package move

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

// resumeAnswers is for how many times Options.Answer a move waits to see its pods ready again.
const resumeAnswers = 4

// tidy takes the operation's marks off all that has them.
func (s *stepper) tidy() {
	for _, pv := range s.PVs {
		if passage, marked := volumes.Leaving(pv); marked && passage.Operation == s.UID {
			s.do(plan.MarkPV{PV: pv})
		}
	}
	for _, claim := range s.Claims {
		if claim.Labels[berth.LabelMoving] == string(s.UID) {
			s.do(plan.LabelClaim{Claim: claim})
		}
	}
	for _, pod := range s.Pods {
		if pod.Annotations[berth.AnnotationStoppedBy] == string(s.UID) {
			s.do(plan.HoldPod{Pod: pod})
		}
	}
}

// conclude follows a move that is in no ledger any more, and reads its outcome from the PersistentVolumes.
func (s *stepper) conclude() {
	s.tidy()
	status := s.step.Status.Move
	if !s.wanted() || status == nil {
		return
	}
	stays := func(v berth.MovedVolume) bool {
		claim := s.Claims[v.Claim.UID]
		return claim == nil || !volumes.At(s.PVs[claim.Spec.VolumeName], v.To)
	}
	if status.Phase != berth.MoveResuming && slices.ContainsFunc(status.Volumes, stays) {
		why := cmp.Or(status.Failure, "the move was undone")
		if s.Operation.Spec.Relocate != nil {
			s.end(berth.ReasonAborted, why+". Nothing is erased; see kubectl berth volumes")
		} else {
			s.end(berth.ReasonAborted, fmt.Sprintf("%s. The data stays on %s", why, status.Volumes[0].From))
		}
		return
	}
	status.Phase, status.Failure = berth.MoveResuming, ""
	if !s.lacks(ReadPods) {
		s.awaitPods(status)
	}
}

func (s *stepper) awaitPods(status *berth.MoveStatus) {
	var refs []berth.ClaimRef
	for _, v := range status.Volumes {
		refs = append(refs, v.Claim)
	}
	to, pods := status.Volumes[0].To, s.users(refs...)
	moved := fmt.Sprintf("moved to %s", to)
	if ask := s.Operation.Spec.Move; ask != nil && len(ask.Rollbacks) > 0 {
		first := status.Volumes[0].From
		moved = fmt.Sprintf("rolled back on %s; the replaced data, such as %s, is kept for kubectl berth restore", to,
			first.Volume)
	}
	for _, pod := range pods {
		// The scheduler may have placed it before it heard of the new PersistentVolume.
		if pod.Spec.NodeName != "" && pod.Spec.NodeName != to.Node && !claims.Started(pod) && !stopping(pod) {
			s.do(plan.DeletePod{Pod: pod, Why: "its volume is now on " + to.String()})
		}
	}
	switch {
	case status.StopTime == nil:
		s.done(status, moved)
	case status.StoppedPods == 0:
		s.done(status, moved+"; its pods were not ready before, and start again there")
	case countReady(pods) >= status.StoppedPods:
		status.ResumeTime = &metav1.MicroTime{Time: s.Now}
		stopped := s.Now.Sub(status.StopTime.Time).Round(100 * time.Millisecond)
		s.done(status, fmt.Sprintf("%s; the pod was stopped for %s", moved, stopped))
	case s.step.Alarm.Due(s.Now.Add(resumeAnswers*s.Answer - s.Idle)):
		s.done(status, moved+"; the pod is not ready yet, and kubectl describe pod says why")
	default:
		s.say(berth.ReasonInProgress, "waiting for the pods to be ready again")
	}
}

func (s *stepper) done(status *berth.MoveStatus, message string) {
	s.end(berth.ReasonDone, message+s.makeWay(status.Volumes))
}

func (s *stepper) end(reason, message string) {
	operation.Finish(&s.step.Status, s.Operation, s.Now, reason, message)
}

func countReady(pods []*corev1.Pod) (count int32) {
	ready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	for _, pod := range pods {
		if !stopping(pod) && slices.ContainsFunc(pod.Status.Conditions, ready) {
			count++
		}
	}
	return count
}

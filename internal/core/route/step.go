package route

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/transfer"
)

// World is what the next step of a move, a relocation or a drain rests on. Its ledgers, claims and
// PersistentVolumes include all that bear the operation's marks.
type World struct {
	*Cluster
	UID types.UID
	// Operation is nil once it has been deleted.
	Operation *berth.VolumeOperation
	// Has says which of the costly readings have been made.
	Has    plan.Readings
	Denied transfer.Denials
	// Ahead counts the earlier operations that wait for a turn at a node.
	Ahead func(node string) int
	// Uninstalling says that Berth is about to be removed, so no pod may be left waiting for it.
	Uninstalling bool
}

// The readings that only these decisions ask for.
const (
	// ReadPods takes the claims' pods from the API server itself.
	ReadPods = plan.ReadOwn << iota
	// ReadCluster does so for what choosing a target takes, or for a Sample of it.
	ReadCluster
	// ReadNodes adds Step.Nodes to the sample.
	ReadNodes
	// ReadEverything is ReadCluster with no sample.
	ReadEverything
	// ReadEvictions adds Step.Untried to World.Denied.
	ReadEvictions
)

// Step is what to do next.
type Step struct {
	lifecycle.Drafts
	// Nodes and Untried go with the readings that it needs.
	Nodes   []string
	Untried []*corev1.Pod
	// Queue is the node at which a move waits for nothing but its turn.
	Queue string
	// Status is written after the actions, if the operation exists.
	Status berth.VolumeOperationStatus
}

// Stepper is a step being decided.
type Stepper struct {
	*World
	plan.Options
	Step
}

// NewStepper begins a step that changes nothing.
func NewStepper(w *World, o plan.Options) *Stepper {
	s := &Stepper{World: w, Options: o}
	s.Alarm.Now = o.Now
	if w.Operation != nil {
		s.Status = operation.StatusOf(w.Operation, o.Now)
	}
	return s
}

// Result ends the step.
func (s *Stepper) Result() *Step {
	s.checkSample()
	s.announce()
	return &s.Step
}

// announce repeats in an event that the operation has begun to wait for something, or has failed.
func (s *Stepper) announce() {
	c := meta.FindStatusCondition(s.Status.Conditions, berth.ConditionComplete)
	if c == nil || c.Message == operation.Message(s.Operation) || c.Reason == berth.ReasonInProgress {
		return
	}
	n := notice.Notice{Regarding: s.Operation, Type: corev1.EventTypeNormal, Reason: c.Reason, Message: c.Message}
	if meta.IsStatusConditionTrue(s.Status.Conditions, berth.ConditionFailed) {
		n.Type = corev1.EventTypeWarning
	}
	s.Tell(n)
	// A claim's owner may not be allowed to see operations. Of a rollback, and of a move's end, they hear otherwise.
	ask := s.Operation.Spec.Move
	if ask == nil || len(ask.Rollbacks) > 0 || (c.Reason != berth.ReasonWaiting && c.Reason != berth.ReasonRefused) {
		return
	}
	n.Related, n.Message = s.Operation, fmt.Sprintf("its move (volumeoperation/%s): %s", s.Operation.Name, c.Message)
	for _, name := range ask.Claims {
		if claim := s.Claims.Named(ask.Namespace, name); claim != nil {
			n.Regarding = claim
			s.Tell(n)
		}
	}
}

// Wanted reports whether someone still asks for the operation.
func (s *Stepper) Wanted() bool {
	return s.Operation != nil && s.Operation.DeletionTimestamp == nil && s.Status.CompletionTime == nil
}

// Lacks reports whether some readings have yet to be made, and asks for them.
func (s *Stepper) Lacks(r plan.Readings) bool {
	s.Need(r, s.Has)
	return s.Needs != 0
}

// LacksTrials does so for dry runs of some pods' evictions.
func (s *Stepper) LacksTrials(untried []*corev1.Pod) bool {
	if s.Untried = untried; len(untried) > 0 {
		s.Needs |= ReadEvictions
	}
	return len(untried) > 0
}

// Poll has the operation looked at again, for something that is not watched.
func (s *Stepper) Poll() {
	s.WakeIn(s.Timeouts.PollAfter(s.Now.Sub(s.Operation.CreationTimestamp.Time)))
}

// Say puts how the operation stands in its status.
func (s *Stepper) Say(reason, format string, args ...any) {
	if s.Wanted() {
		operation.Report(&s.Status, s.Operation, s.Now, reason, fmt.Sprintf(format, args...))
	}
}

// End finishes the operation.
func (s *Stepper) End(reason, message string) {
	operation.Finish(&s.Status, s.Operation, s.Now, reason, message)
}

// TellClaim sends an event.
func (s *Stepper) TellClaim(claim berth.ClaimRef, eventType, reason, format string, args ...any) {
	s.Tell(notice.Notice{
		Regarding: notice.Claim(claim), Type: eventType, Reason: reason, Message: fmt.Sprintf(format, args...),
	})
}

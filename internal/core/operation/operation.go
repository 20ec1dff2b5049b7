// Package operation decides the steps of a VolumeOperation. The plugin makes the same checks before
// it asks for one.
package operation

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/plan"
)

// Retention is how long a finished operation is kept, at least.
const Retention = 24 * time.Hour

// Step is what to do next. Status is written last, and only if the plan was carried out.
type Step struct {
	lifecycle.Drafts
	Status berth.VolumeOperationStatus
}

// stepper is a step being decided.
type stepper struct {
	*World
	step  Step
	now   metav1.Time
	newID func() berth.VolumeID
}

// Next decides the next step of an operation that has not finished. A cache only says whether there may be
// something to do: whatever is done or said rests on live objects.
func Next(op *berth.VolumeOperation, w *World, now time.Time, newID func() berth.VolumeID) *Step {
	step := next(op, w, now, newID)
	if len(step.Actions) > 0 || !equality.Semantic.DeepEqual(step.Status, op.Status) {
		step.Need(plan.ReadLive, w.Has)
	}
	return step
}

func next(op *berth.VolumeOperation, w *World, now time.Time, newID func() berth.VolumeID) *Step {
	s := &stepper{World: w, now: metav1.NewTime(now), newID: newID}
	if s.step.Status = StatusOf(op, now); s.step.Status.CompletionTime != nil {
		return &s.step
	}
	outcome, err := s.decide(op)
	err = cmp.Or(s.step.Forbidden, err)
	switch wait, passing := errors.AsType[plan.Wait](err); {
	case passing:
		Report(&s.step.Status, op, now, berth.ReasonWaiting, string(wait))
	case err != nil:
		return &Step{Status: Fail(op, now, err)}
	case outcome != "":
		Finish(&s.step.Status, op, now, berth.ReasonDone, outcome)
	default:
		Report(&s.step.Status, op, now, berth.ReasonInProgress, "it has passed its checks")
	}
	return &s.step
}

// decide returns the outcome if this step is the last.
func (s *stepper) decide(op *berth.VolumeOperation) (outcome string, err error) {
	switch spec := &op.Spec; {
	case spec.Restore != nil:
		return s.restore(spec.Restore)
	case spec.Purge != nil:
		return s.purge(spec.Purge)
	case spec.Forget != nil:
		return s.forget(spec.Forget)
	case spec.Cordon != nil:
		return s.cordon(spec.Cordon)
	case spec.Import != nil:
		return s.takeIn(op)
	default:
		return "", errors.New("this version of Berth does not know its action")
	}
}

func (s *stepper) started() bool { return s.step.Status.StartTime != nil }

// start records that the checks were passed. Later steps can then tell their own work from a mistake
// in the request.
func (s *stepper) start() { s.step.Status.StartTime = &s.now }

// Nodes lists the nodes that an operation acts on.
func Nodes(spec *berth.VolumeOperationSpec) (nodes []string) {
	switch {
	case spec.Restore != nil:
		for _, v := range spec.Restore.Volumes {
			nodes = append(nodes, string(v.Node))
		}
	case spec.Purge != nil:
		nodes = append(nodes, string(spec.Purge.Node))
	case spec.Forget != nil:
		nodes = append(nodes, string(spec.Forget.Node))
	case spec.Cordon != nil:
		nodes = append(nodes, string(spec.Cordon.Node))
	case spec.Import != nil:
		nodes = append(nodes, string(spec.Import.Node))
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Volumes lists those that an operation names.
func Volumes(spec *berth.VolumeOperationSpec) (named []berth.VolumeSource) {
	if spec.Restore != nil {
		return spec.Restore.Volumes
	}
	if on := cmp.Or(spec.Purge, spec.Forget); on != nil {
		for _, id := range on.Volumes {
			named = append(named, berth.VolumeSource{ID: id, Node: on.Node})
		}
	}
	return named
}

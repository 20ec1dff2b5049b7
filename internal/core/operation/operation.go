// Package operation decides the steps of a VolumeOperation. The plugin makes the same checks before
// it asks for one.
package operation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/notice"
)

// Retention is how long a finished operation is kept, at least.
const Retention = 24 * time.Hour

const maxMessage = 1024

// Step is what to do next, in the order of its fields. Each part is done only if those before it
// were, and Status is written last. A step that is cut short is decided again.
type Step struct {
	// Retain get the reclaim policy Retain.
	Retain       []*corev1.PersistentVolume
	DeleteClaims []*corev1.PersistentVolumeClaim
	// DeletePods go with no grace period.
	DeletePods   []*corev1.Pod
	DeletePVs    []*corev1.PersistentVolume
	CreateClaims []*corev1.PersistentVolumeClaim
	// Ledgers are updated, each conditional on the version that it was decided from.
	Ledgers []*berth.DiskLedger
	Status  berth.VolumeOperationStatus
}

// Acts reports whether the step changes anything but the operation's status.
func (s *Step) Acts() bool {
	return len(s.Retain)+len(s.DeleteClaims)+len(s.DeletePods)+len(s.DeletePVs)+len(s.CreateClaims)+len(s.Ledgers) > 0
}

// Wait is an obstacle that passes by itself. Any other error ends an operation.
type Wait string

func (w Wait) Error() string { return string(w) }

// stepper is a step being decided.
type stepper struct {
	*World
	step  Step
	now   metav1.Time
	newID func() berth.VolumeID
}

// Next decides the next step of an operation that has not finished.
func Next(op *berth.VolumeOperation, w *World, now time.Time, newID func() berth.VolumeID) *Step {
	s := &stepper{World: w, now: metav1.NewTime(now), newID: newID}
	s.step.Status = *op.Status.DeepCopy()
	s.step.Status.Action, s.step.Status.Target = describe(&op.Spec)
	if limit := op.Spec.NotAfter; limit != nil && op.CreationTimestamp.After(limit.Time) {
		message := "it was created after its notAfter, " + limit.UTC().Format(time.RFC3339)
		finish(&s.step.Status, op, now, berth.ReasonExpired, message)
		return &s.step
	}
	outcome, err := s.decide(op)
	var wait Wait
	switch {
	case errors.As(err, &wait):
		setComplete(&s.step.Status, op, now, berth.ReasonWaiting, string(wait))
	case err != nil:
		return &Step{Status: Fail(op, now, err)}
	case outcome != "":
		finish(&s.step.Status, op, now, berth.ReasonDone, outcome)
	default:
		setComplete(&s.step.Status, op, now, berth.ReasonInProgress, "it has passed its checks")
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
		return s.cordon(op)
	default:
		return "", errors.New("this version of Berth does not know its action")
	}
}

func (s *stepper) started() bool { return s.step.Status.StartTime != nil }

// start records that the checks were passed. Later steps can then tell their own work from a mistake
// in the request.
func (s *stepper) start() { s.step.Status.StartTime = &s.now }

// Fail is the status of an operation that cannot go on.
func Fail(op *berth.VolumeOperation, now time.Time, cause error) berth.VolumeOperationStatus {
	status := *op.Status.DeepCopy()
	status.Action, status.Target = describe(&op.Spec)
	reason := berth.ReasonRefused
	if status.StartTime != nil {
		reason = berth.ReasonAborted
	}
	finish(&status, op, now, reason, cause.Error())
	return status
}

// Stall is the status of an operation whose step was denied, and is tried again.
func Stall(op *berth.VolumeOperation, now time.Time, cause error) berth.VolumeOperationStatus {
	status := *op.Status.DeepCopy()
	status.Action, status.Target = describe(&op.Spec)
	setComplete(&status, op, now, berth.ReasonWaiting, cause.Error())
	return status
}

func setComplete(status *berth.VolumeOperationStatus, op *berth.VolumeOperation, now time.Time, reason, text string) {
	c := metav1.Condition{
		Type: berth.ConditionComplete, Status: metav1.ConditionFalse, Reason: reason,
		Message: notice.Clip(text, maxMessage), ObservedGeneration: op.Generation, LastTransitionTime: metav1.NewTime(now),
	}
	if reason == berth.ReasonDone {
		c.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, c)
}

func finish(status *berth.VolumeOperationStatus, op *berth.VolumeOperation, now time.Time, reason, text string) {
	setComplete(status, op, now, reason, text)
	status.CompletionTime = &metav1.Time{Time: now}
	if reason != berth.ReasonDone {
		failed := *meta.FindStatusCondition(status.Conditions, berth.ConditionComplete)
		failed.Type, failed.Status = berth.ConditionFailed, metav1.ConditionTrue
		failed.LastTransitionTime = *status.CompletionTime
		meta.SetStatusCondition(&status.Conditions, failed)
	}
}

// Finished reports whether an operation has completed or failed.
func Finished(op *berth.VolumeOperation) bool { return op.Status.CompletionTime != nil }

// Expiry is when a finished operation is deleted. It outlasts its notAfter by enough that the API
// server, whose clock dates the next one of its name, agrees that this has passed.
func Expiry(op *berth.VolumeOperation) time.Time {
	const clockSkew = time.Hour
	expiry := op.Status.CompletionTime.Add(Retention)
	if limit := op.Spec.NotAfter; limit != nil && limit.Add(clockSkew).After(expiry) {
		return limit.Add(clockSkew)
	}
	return expiry
}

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
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func describe(spec *berth.VolumeOperationSpec) (action, target string) {
	on := " on " + notice.Clip(strings.Join(Nodes(spec), ", "), 256)
	some := func(first berth.VolumeID, count int) string {
		if count == 1 {
			return string(first) + on
		}
		return fmt.Sprintf("%d volumes%s", count, on)
	}
	switch {
	case spec.Restore != nil:
		return "Restore", some(spec.Restore.Volumes[0].ID, len(spec.Restore.Volumes))
	case spec.Purge != nil:
		return "Purge", some(spec.Purge.Volumes[0], len(spec.Purge.Volumes))
	case spec.Forget != nil:
		return "Forget", some(spec.Forget.Volumes[0], len(spec.Forget.Volumes))
	case spec.Cordon == nil:
		return "", ""
	case spec.Cordon.Lift:
		return "Uncordon", notice.Clip(spec.Cordon.Disk, 256) + on
	default:
		return "Cordon", notice.Clip(spec.Cordon.Disk, 256) + on
	}
}

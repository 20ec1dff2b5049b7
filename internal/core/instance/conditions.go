package instance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/notice"
)

func (d *decider) setConditions() {
	s := &d.Status
	waitsForSpace := func(in *instance) bool {
		return in.unadmitted || (in.State == berth.InstanceWaiting && in.Revision == "")
	}
	d.setUnless(berth.ConditionAdmitted, d.worst(waitsForSpace),
		berth.Because(berth.ConditionAdmitted, "no instance waits for disk space"))
	lacksVolumes := func(in *instance) bool {
		return unfinished(in) && (len(in.used) == 0 || slices.ContainsFunc(in.used, unbound))
	}
	d.setUnless(berth.ConditionProvisioned, d.worst(lacksVolumes),
		berth.Because(berth.ReasonProvisioned, "every instance has its volumes"))

	ended := s.Succeeded + s.Failed
	finished := d.Task.RunsToCompletion() && ended == replicas(d.Task) && ended > 0
	well := berth.Because(berth.ReasonReady, "%s instances are ready", s.Ready)
	if finished {
		well = berth.Because(berth.ReasonCompleted, "%s instances have succeeded", s.Ready)
	}
	d.setReady(d.withRefusal(d.hindrance()), well, finished)

	d.setSuspended()

	if finished && s.Failed == 0 {
		d.set(berth.ConditionComplete, true, *well)
	} else {
		d.unset(berth.ConditionComplete)
	}
	if finished && s.Failed > 0 {
		d.set(berth.ConditionFailed, true, *d.worst(hasFailed))
	} else {
		d.unset(berth.ConditionFailed)
	}
}

// failureReasons are those of a failed instance, with the ones that fail the whole task last.
var failureReasons = []string{
	berth.ReasonBackoffLimitExceeded, berth.ReasonPodFailurePolicy,
	berth.ReasonDeadlineExceeded, berth.ReasonMaxFailedIndexesExceeded,
}

func hasFailed(in *instance) bool { return in.wanted && in.State == berth.InstanceFailed }

// setReady sets Ready, and the two conditions by which tools tell "not yet" from "never".
func (d *decider) setReady(why, well *berth.Cause, finished bool) {
	d.setUnless(berth.ConditionReady, why, well)
	var active string
	switch {
	case why == nil || resting(why.Reason):
	case slices.Contains(failureReasons, why.Reason) && !finished:
		// One failed instance does not stop the others, so the task stalls only when all have ended.
		active = berth.ConditionReconciling
	case diagnosis.SeverityOf(why.Reason) == diagnosis.Stalled:
		active = berth.ConditionStalled
	default:
		active = berth.ConditionReconciling
	}
	for _, kind := range []string{berth.ConditionStalled, berth.ConditionReconciling} {
		if kind == active {
			d.set(kind, true, *why)
		} else {
			d.set(kind, false, berth.Cause{Reason: cmp.Or(why, well).Reason})
		}
	}
}

func (d *decider) setUnless(kind string, why, otherwise *berth.Cause) {
	d.set(kind, why == nil, *cmp.Or(why, otherwise))
}

func (d *decider) set(kind string, holds bool, why berth.Cause) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&d.Status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: why.Reason, Message: notice.Clip(why.Message, maxMessage),
		ObservedGeneration: d.Task.Generation, LastTransitionTime: d.now(),
	})
}

func (d *decider) unset(kind string) { meta.RemoveStatusCondition(&d.Status.Conditions, kind) }

// rank orders instances by how much their reason matters.
func rank(in *instance) int {
	switch {
	case resting(in.Reason):
		return int(diagnosis.Passing) - 2
	case in.Reason == berth.ReasonQueued:
		return int(diagnosis.Passing) - 1
	default:
		return int(diagnosis.SeverityOf(in.Reason)) + max(0, slices.Index(failureReasons, in.Reason))
	}
}

// worst speaks for the instances that pass a test, or is nil if none does.
func (d *decider) worst(test func(*instance) bool) *berth.Cause {
	found := slices.DeleteFunc(slices.Clone(d.instances), func(in *instance) bool { return !test(in) })
	if len(found) == 0 {
		return nil
	}
	chosen := slices.MaxFunc(found, func(a, b *instance) int { return cmp.Compare(rank(a), rank(b)) })
	message := cmp.Or(chosen.Message, "see status.instances")
	if chosen.Reason == "" && chosen.ready {
		message = "it has not been ready for minReadySeconds yet"
	}
	if total := len(d.instances); total > 1 {
		message = fmt.Sprintf("instance %d (%d of %d are not there yet): %s", chosen.Index, len(found), total, message)
	}
	return &berth.Cause{Reason: cmp.Or(chosen.Reason, berth.ReasonStarting), Message: message}
}

// hindrance is why the task is not as its spec asks, or nil.
func (d *decider) hindrance() *berth.Cause {
	if d.Problem != nil {
		if d.Problem.Reason != berth.ReasonInvalidSpec {
			d.lookAgain()
		}
		return d.Problem
	}
	unwell := func(in *instance) bool {
		if in.State.Finished() {
			return hasFailed(in)
		}
		return !in.available || in.blocked != nil || in.State != berth.InstanceRunning
	}
	why := d.worst(unwell)
	if fault := d.specFault(); fault != nil && (why == nil || diagnosis.SeverityOf(why.Reason) < diagnosis.Stalled) {
		return fault
	}
	outdated := func(in *instance) bool {
		return !in.State.Finished() && !in.halted && in.Revision != d.Current && d.updatable(in)
	}
	if (why == nil || resting(why.Reason)) && slices.ContainsFunc(d.instances, outdated) {
		return berth.Because(berth.ReasonUpdating, "instances are restarting on the new template")
	}
	return why
}

// lookAgain backs off. What was refused may be allowed later, and nothing watches for that.
func (d *decider) lookAgain() {
	since := d.Alarm.Now
	if ready := meta.FindStatusCondition(d.Task.Status.Conditions, berth.ConditionReady); ready != nil {
		since = ready.LastTransitionTime.Time
	}
	d.WakeIn(clamp(d.Alarm.Now.Sub(since), time.Second, time.Minute))
}

// withRefusal makes sure that a refusal shows, also one that no instance's own status carries.
func (d *decider) withRefusal(why *berth.Cause) *berth.Cause {
	switch {
	case d.Refused == nil || len(d.Lists()) == 0:
		return why
	case why == nil || diagnosis.SeverityOf(why.Reason) == diagnosis.Passing:
		return d.Refused
	case why.Reason == d.Refused.Reason || strings.Contains(why.Message, d.Refused.Message):
		return why
	default:
		return berth.Because(why.Reason, "%s. Also: %s", why.Message, d.Refused.Message)
	}
}

// unreadable is the plan for a task whose spec could not be decoded: say so, and touch nothing.
func unreadable(t *berth.StatefulTask, now time.Time) *Plan {
	d := &decider{World: &World{Task: t}}
	d.Alarm.Now = now
	d.Status = *t.Status.DeepCopy()
	d.Status.ObservedGeneration = t.Generation
	d.setReady(berth.Because(berth.ReasonInvalidSpec,
		"the spec cannot be read, so its pods and claims are left as they are; correct it or delete the task: %s",
		t.Unreadable), nil, false)
	return &d.Plan
}

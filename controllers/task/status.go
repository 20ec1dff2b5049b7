package task

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/notice"
)

const maxMessage = 1024

// Severities of a reason. The worst among the instances speaks for the task.
const (
	passing = iota
	trouble
	stalled
)

func severity(reason string) int {
	switch reason {
	case "", berth.ReasonReady, berth.ReasonCompleted, berth.ReasonQueued, berth.ReasonProvisioning, berth.ReasonStarting,
		berth.ReasonStopping, berth.ReasonUpdating, berth.ReasonReplacing, berth.ReasonPoolNotReady:
		return passing
	case berth.ReasonPoolNotFound, berth.ReasonNoMatchingDisk, berth.ReasonInvalidSpec, berth.ReasonTooComplex, berth.ReasonNameConflict,
		berth.ReasonOrphanFound, berth.ReasonVolumeLost, berth.ReasonVolumesApart, berth.ReasonReplacementPaused, berth.ReasonUpdateHeld,
		berth.ReasonShrinkRefused, berth.ReasonBackoffLimitExceeded:
		return stalled
	default:
		return trouble
	}
}

// summarize turns the instances into the task's status.
func (d *decider) summarize() {
	s := &d.status
	s.ObservedGeneration, s.Conditions = d.task.Generation, slices.Clone(d.task.Status.Conditions)
	s.Selector, s.Revision = labels.Set(members(d.task)).String(), d.current
	d.instances = slices.DeleteFunc(d.instances, func(in *instance) bool {
		if in.State == "" && len(in.actions) > 0 {
			d.actions = append(d.actions, in.actions)
		}
		return in.State == ""
	})
	for _, in := range d.instances {
		d.describe(in)
		d.count(in)
	}
	s.Ready = fmt.Sprintf("%d/%d", s.ReadyReplicas+s.Succeeded, ptr.Deref(d.spec.Replicas, 1))
	d.setConditions()
	byNeed := slices.Clone(d.instances)
	slices.SortStableFunc(byNeed, func(a, b *instance) int { return severity(b.Reason) - severity(a.Reason) })
	for _, in := range byNeed[min(len(byNeed), berth.MaxDetailedInstances):] {
		in.Message, in.Volumes = "", nil
	}
	for _, in := range d.instances {
		s.Instances = append(s.Instances, in.InstanceStatus)
	}
}

func (d *decider) describe(in *instance) {
	if in.State != in.before.State {
		in.Since = d.now()
	}
	if len(in.actions) > 0 && d.refused != nil && in.pod != nil {
		in.blocked = d.refused
	}
	if b := in.blocked; b != nil && (severity(b.reason) >= severity(in.Reason) || in.ready) {
		in.Reason, in.Message = b.reason, b.message
	}
	in.Message, in.Volumes = notice.Clip(in.Message, maxMessage), nil
	for _, v := range in.claims() {
		// A volume shows once it is bound, so that the steps on the way cause no writes.
		if bound(v) && v.Reservation != nil {
			in.Volumes = append(in.Volumes, berth.InstanceVolume{Name: v.Claim.Labels[berth.LabelVolume], Claim: v.Claim.Name, Disk: v.Reservation.Path, GrantedBytes: granted(v)})
		}
	}
	if in.State == berth.InstancePlacing {
		in.Node, in.Volumes = "", nil
	}
}

func (d *decider) count(in *instance) {
	add := func(counter *int32, yes bool) {
		if yes {
			*counter++
		}
	}
	s, hasPod := &d.status, (in.pod != nil || in.State == berth.InstancePlacing) && !in.State.Finished()
	add(&s.Replicas, hasPod)
	add(&s.StrandedReplicas, in.State == berth.InstanceStranded)
	if in.wanted {
		add(&s.ReadyReplicas, in.ready)
		add(&s.UpdatedReplicas, in.Revision == d.current && (in.State.Finished() || hasPod && (in.pod == nil || in.pod.Labels[berth.LabelRevision] == d.current)))
		add(&s.Succeeded, in.State == berth.InstanceSucceeded)
		add(&s.Failed, in.State == berth.InstanceFailed)
	}
}

// worst speaks for the instances that pass a test, or is nil if none does.
func (d *decider) worst(test func(*instance) bool) *issue {
	var chosen *instance
	count := 0
	rank := func(in *instance) int {
		if in.Reason == berth.ReasonQueued {
			return -1
		}
		return severity(in.Reason)
	}
	for _, in := range d.instances {
		if test(in) {
			if count++; chosen == nil || rank(in) > rank(chosen) {
				chosen = in
			}
		}
	}
	if chosen == nil {
		return nil
	}
	why := &issue{cmp.Or(chosen.Reason, berth.ReasonStarting), cmp.Or(chosen.Message, "see status.instances")}
	if chosen.Reason == "" && chosen.ready {
		why.message = "it has not been ready for minReadySeconds yet"
	}
	if len(d.instances) > 1 {
		why.message = fmt.Sprintf("instance %d (%d of %d are not there yet): %s", chosen.Index, count, len(d.instances), why.message)
	}
	return why
}

func (d *decider) setConditions() {
	s := &d.status
	set := func(kind string, holds bool, why issue) {
		status := metav1.ConditionFalse
		if holds {
			status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: kind, Status: status, Reason: why.reason,
			Message: notice.Clip(why.message, maxMessage), ObservedGeneration: d.task.Generation, LastTransitionTime: d.now()})
	}
	unless := func(kind string, why *issue, otherwise issue) { set(kind, why == nil, *cmp.Or(why, &otherwise)) }

	unadmitted := d.worst(func(in *instance) bool {
		return in.unadmitted || in.State == berth.InstanceWaiting && in.Revision == ""
	})
	unless(berth.ConditionAdmitted, unadmitted, issue{berth.ConditionAdmitted, "no instance waits for disk space"})
	unless(berth.ConditionProvisioned, d.worst(func(in *instance) bool {
		used := d.inUse(in)
		return in.wanted && !in.State.Finished() && (len(used) == 0 || slices.ContainsFunc(used, unbound))
	}), issue{berth.ReasonProvisioned, "every instance has its volumes"})

	why := d.hindrance()
	finished := d.task.RunsToCompletion() && s.Succeeded+s.Failed == ptr.Deref(d.spec.Replicas, 1) && s.Succeeded+s.Failed > 0
	well := issue{berth.ReasonReady, s.Ready + " instances are ready"}
	if finished {
		well = issue{berth.ReasonCompleted, s.Ready + " instances have succeeded"}
	}
	unless(berth.ConditionReady, why, well)
	// One failed instance does not stop the others, so the task stalls only when all have ended.
	stuck := why != nil && severity(why.reason) == stalled && (finished || why.reason != berth.ReasonBackoffLimitExceeded)
	set(berth.ConditionStalled, stuck, issue{reason: cmp.Or(why, &well).reason, message: messageIf(stuck, why)})
	set(berth.ConditionReconciling, why != nil && !stuck, issue{reason: cmp.Or(why, &well).reason, message: messageIf(!stuck, why)})

	for kind, holds := range map[string]bool{berth.ConditionComplete: finished && s.Failed == 0, berth.ConditionFailed: finished && s.Failed > 0} {
		if holds {
			set(kind, true, *cmp.Or(d.worst(func(in *instance) bool { return in.wanted && in.State == berth.InstanceFailed }), &well))
		} else {
			meta.RemoveStatusCondition(&s.Conditions, kind)
		}
	}
}

func messageIf(yes bool, why *issue) string {
	if yes && why != nil {
		return why.message
	}
	return ""
}

// hindrance is why the task is not as its spec asks, or nil.
func (d *decider) hindrance() *issue {
	if d.problem != nil {
		// What was refused may be allowed later, and nothing here watches for that.
		if d.problem.reason != berth.ReasonInvalidSpec {
			since := d.alarm.Now
			if ready := meta.FindStatusCondition(d.task.Status.Conditions, berth.ConditionReady); ready != nil {
				since = ready.LastTransitionTime.Time
			}
			d.alarm.Due(d.alarm.Now.Add(min(max(d.alarm.Now.Sub(since), time.Second), time.Minute)))
		}
		return d.problem
	}
	if why := d.worst(func(in *instance) bool {
		if in.State.Finished() {
			return in.wanted && in.State == berth.InstanceFailed
		}
		return !in.available || in.blocked != nil || in.State != berth.InstanceRunning
	}); why != nil {
		return why
	}
	if slices.ContainsFunc(d.instances, func(in *instance) bool { return !in.State.Finished() && in.Revision != d.current && d.updatable(in) }) {
		return &issue{berth.ReasonUpdating, "instances are restarting on the new template"}
	}
	return nil
}

func withoutMessages(s berth.StatefulTaskStatus) *berth.StatefulTaskStatus {
	bare := s.DeepCopy()
	for i := range bare.Conditions {
		bare.Conditions[i].Message = ""
	}
	for i := range bare.Instances {
		bare.Instances[i].Message = ""
	}
	return bare
}

func newRefusal(before, after berth.StatefulTaskStatus) string {
	was, is := meta.FindStatusCondition(before.Conditions, berth.ConditionAdmitted), meta.FindStatusCondition(after.Conditions, berth.ConditionAdmitted)
	if is.Status == metav1.ConditionTrue || (was != nil && was.Reason == is.Reason) {
		return ""
	}
	return is.Reason
}

// noticesFor tells of each reason that is new since the status before, once.
func noticesFor(t *berth.StatefulTask, before berth.StatefulTaskStatus) (notices []notice.Notice) {
	told := map[string]bool{}
	tell := func(reason, message string) {
		eventType := corev1.EventTypeWarning
		if severity(reason) == passing || (reason == berth.ReasonGrowing && meta.IsStatusConditionTrue(t.Status.Conditions, berth.ConditionAdmitted)) {
			eventType = corev1.EventTypeNormal
		}
		if !told[reason] {
			notices, told[reason] = append(notices, notice.Notice{Regarding: t, Type: eventType, Reason: reason, Message: message}), true
		}
	}
	worthTelling := func(reason string) bool {
		return severity(reason) > passing || reason == berth.ReasonReplacing || reason == berth.ReasonUpdating
	}
	was := map[int32]string{}
	for _, in := range before.Instances {
		was[in.Index] = in.Reason
	}
	for _, in := range t.Status.Instances {
		if in.Reason != was[in.Index] && worthTelling(in.Reason) && in.Message != "" {
			tell(in.Reason, fmt.Sprintf("instance %d: %s", in.Index, in.Message))
		}
	}
	ready, earlier := meta.FindStatusCondition(t.Status.Conditions, berth.ConditionReady), meta.FindStatusCondition(before.Conditions, berth.ConditionReady)
	if (earlier == nil || earlier.Reason != ready.Reason) && (ready.Status == metav1.ConditionTrue || worthTelling(ready.Reason)) {
		tell(ready.Reason, ready.Message)
	}
	return notices
}

package instance

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/plan"
)

// Order gives up a claim. Only gate makes one.
type Order struct {
	volume    cluster.Volume
	cause     berth.ReleaseCause
	successor int32
}

func (o Order) action() plan.Action {
	action := plan.GiveUpClaim{Claim: o.volume.Claim, Cause: o.cause, Successor: o.successor}
	if o.volume.NodeName != "" {
		action.PV = o.volume.PV
	}
	return action
}

// reason is why a claim is brought to the gate. A new retention event is a new reason.
type reason int

const (
	neverPlaced reason = iota
	neverStarted
	instanceFailed
	instanceSucceeded
	scaledDown
	taskDeleted
	replacementPlaced
	replacementAsked
	movedAlong
	dataLost
	displacedByRestore
	retiredButWanted
	retiredAndRetained
)

// supersedes reports whether a reason only marks the claim as replaced. The others delete it.
func (why reason) supersedes() bool {
	switch why {
	case replacementAsked, movedAlong, dataLost, displacedByRestore, retiredButWanted, retiredAndRetained:
		return true
	default:
		return false
	}
}

// evidence is what the gate checks a reason against.
type evidence struct {
	task *berth.StatefulTask
	// status is the instance's, as the plan writes it before any order is carried out.
	status berth.InstanceStatus
	loss   *diagnosis.Loss
	// successor is the incarnation that takes a superseded claim's place.
	successor int32
	// displacedBy is the instance's live claim for the same volume.
	displacedBy cluster.Volume
	// liveNodes says that the loss was read from the API server's own nodes and ledgers.
	liveNodes bool
	now       time.Time
}

// ruling is the gate's answer.
type ruling int

const (
	keep ruling = iota
	// notYet is for a claim that can go once its order can be recorded.
	notYet
	giveUp
)

// orderPatience is how long a deleted task waits to put its order on a volume. Without the order
// the data goes to the trash, or is kept as an orphan.
const orderPatience = 30 * time.Second

// gate rules on giving up a claim. Data goes only if this very task made it, its policy says so,
// and the evidence bears out the reason.
func gate(v cluster.Volume, why reason, e evidence) (Order, ruling) {
	if !proven(v, why, e) {
		return Order{}, keep
	}
	cause, policy := releaseFor(v, why, e.task.Spec.Retention)
	if cause != "" && (policy == berth.Trash || neverErasedAtOnce(v, why, e)) {
		cause = berth.CauseClaimDeleted
	}
	mayGo := unplaced(v) || (policy.Releases() && claims.MadeBy(v.Claim, e.task))
	if why.supersedes() {
		// The claim's fate is fixed now, so that a later change of policy erases nothing.
		if !mayGo {
			cause = ""
		}
		return Order{volume: v, cause: cause, successor: e.successor}, giveUp
	}
	impatient := why == taskDeleted && e.now.Sub(e.task.DeletionTimestamp.Time) > orderPatience
	switch {
	case terminating(v) || !mayGo:
		return Order{}, keep
	case !takesOrder(v) && !impatient:
		return Order{}, notYet
	default:
		return Order{volume: v, cause: cause}, giveUp
	}
}

// neverErasedAtOnce reports whether something speaks against erasing at once, whatever the policy.
func neverErasedAtOnce(v cluster.Volume, why reason, e evidence) bool {
	switch {
	case why == neverStarted:
		return false
	case copied(v):
		// The task did not make all that is in it, and its source may be gone by now.
		return true
	case why == instanceFailed:
		// The work did not fail by itself, or an earlier run's results may be in it.
		return e.status.CutShort || holdsEarlierRun(v)
	case why == taskDeleted && e.task.Spec.TTLSecondsAfterFinished != nil:
		// Perhaps nobody has looked at work that was not seen to finish.
		return e.status.CutShort || e.status.Unwitnessed
	default:
		return false
	}
}

// proven reports whether the evidence leaves no doubt of the reason.
func proven(v cluster.Volume, why reason, e evidence) bool {
	switch why {
	case neverPlaced:
		return unplaced(v)
	case neverStarted:
		return foundEmpty(v)
	case instanceFailed:
		return e.status.State == berth.InstanceFailed && !e.status.Unwitnessed && !failedWhileStopped(e.task, &e.status)
	case instanceSucceeded:
		return e.status.State == berth.InstanceSucceeded && !e.status.Unwitnessed
	case scaledDown:
		needsHook := e.task.Spec.Hooks.BeforeRetire != nil && !unplaced(v) && !hookDone(&e.status)
		return e.status.State != "" && !e.task.Spec.Wants(e.status.Index) && !needsHook
	case retiredButWanted, retiredAndRetained:
		return hookDone(&e.status) && claims.Ref(v.Claim).Incarnation <= e.status.Retirement.Incarnation
	case taskDeleted:
		return e.task.DeletionTimestamp != nil && e.task.Unreadable == ""
	case replacementPlaced:
		return claims.Superseded(v.Claim) && markedCause(v) != ""
	case replacementAsked:
		return toReplace(v)
	case movedAlong:
		return mayMoveAlong(v)
	case dataLost:
		return e.liveNodes && e.loss != nil && e.loss.OutOfSight && lostLongEnough(e)
	case displacedByRestore:
		by := e.displacedBy
		return by.Reservation != nil && restored(by) && by.Claim.Status.Phase == corev1.ClaimBound
	}
	return false
}

func lostLongEnough(e evidence) bool {
	residency, loss := e.task.Spec.Residency, e.status.Loss
	if residency.OnLoss != berth.OnLossReplace || residency.ReplaceAfter == nil || loss == nil {
		return false
	}
	return e.now.Sub(loss.Since.Time) >= residency.ReplaceAfter.Duration
}

// releaseFor gives a reason's cause of release, and the policy that governs it.
func releaseFor(v cluster.Volume, why reason, r berth.Retention) (berth.ReleaseCause, berth.RetentionPolicy) {
	switch why {
	case neverStarted:
		return berth.CauseStartTimeout, berth.Delete
	case instanceFailed:
		return berth.CauseWhenFailed, r.WhenFailed
	case instanceSucceeded:
		return berth.CauseWhenSucceeded, r.WhenSucceeded
	case scaledDown:
		return berth.CauseWhenScaled, r.WhenScaled
	case taskDeleted:
		return berth.CauseWhenDeleted, r.WhenDeleted
	case replacementPlaced:
		return markedCause(v), berth.Delete
	case replacementAsked:
		return berth.CauseWhenReplaced, r.WhenReplaced
	case dataLost:
		if own := diagnosis.LossOf([]cluster.Volume{v}); own != nil && own.OutOfSight {
			return berth.CauseWhenReplaced, r.WhenReplaced
		}
		// This one is whole, and goes only along with the one that is lost.
		return berth.CauseClaimDeleted, r.WhenReplaced
	case retiredButWanted:
		// Whoever wants the instance back may not have known that its hook was past stopping.
		return berth.CauseClaimDeleted, r.WhenScaled
	case movedAlong, displacedByRestore:
		// Nobody asked for these to be erased, so they go to the trash.
		return berth.CauseClaimDeleted, r.WhenReplaced
	default:
		return "", berth.Retain
	}
}

// markedCause is the release that was fixed for a claim when it was superseded, if any.
func markedCause(v cluster.Volume) berth.ReleaseCause {
	cause := berth.ReleaseCause(v.Claim.Annotations[berth.AnnotationReleaseOrder])
	if cause == berth.CauseWhenReplaced || cause == berth.CauseClaimDeleted {
		return cause
	}
	return ""
}

// takesOrder reports whether a claim can be deleted with its order intact. The order goes on the
// PersistentVolume, and counts only once the ledger knows that to be its own.
func takesOrder(v cluster.Volume) bool {
	return unbound(v) || (v.PV != nil && (v.Reservation == nil || v.Reservation.PV == v.PV.UID))
}

// freesRoom reports whether an order ends in an erase that gives a disk its space back at once.
func (o Order) freesRoom() bool {
	v := o.volume
	if o.cause != berth.CauseWhenReplaced || v.Reservation == nil || v.PV == nil {
		return false
	}
	return v.PV.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// ruleOn brings one of an instance's claims to the gate.
func (d *decider) ruleOn(in *instance, v cluster.Volume, why reason, successor int32) (Order, ruling) {
	return gate(v, why, evidence{
		task: d.Task, status: in.InstanceStatus, loss: in.loss, successor: successor, displacedBy: in.live[nameOf(v)],
		liveNodes: d.Has&ReadLiveNodes != 0, now: d.Alarm.Now,
	})
}

// discard deletes a claim if the gate allows it.
func (d *decider) discard(in *instance, v cluster.Volume, why reason) ruling {
	order, answer := d.ruleOn(in, v, why, 0)
	if answer == giveUp {
		in.order(order)
	}
	return answer
}

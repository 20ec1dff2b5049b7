// Package diagnosis says why something waits. Status, events and the plugin all take their answer from here.
package diagnosis

import (
	berth "berth.dev/berth/api/v1alpha1"
)

// Severity orders reasons. The worst among a task's instances speaks for the task.
type Severity int

const (
	// Passing is a step on the way.
	Passing Severity = iota
	// Trouble may end by itself.
	Trouble
	// Stalled lasts until someone changes something.
	Stalled
)

// SeverityOf ranks a reason.
func SeverityOf(reason string) Severity {
	switch reason {
	case "", berth.ReasonReady, berth.ReasonCompleted, berth.ReasonQueued, berth.ReasonProvisioning, berth.ReasonStarting,
		berth.ReasonStopping, berth.ReasonUpdating, berth.ReasonReplacing, berth.ReasonPoolNotReady, berth.ReasonMoving,
		berth.ReasonFilling, berth.ReasonRetiring, berth.ReasonStopped, berth.ReasonSuspended:
		return Passing
	case berth.ReasonPoolNotFound, berth.ReasonNoMatchingDisk, berth.ReasonInvalidSpec, berth.ReasonTooComplex,
		berth.ReasonNameConflict, berth.ReasonOrphanFound, berth.ReasonVolumeLost, berth.ReasonVolumesApart,
		berth.ReasonReplacementPaused, berth.ReasonUpdateHeld, berth.ReasonShrinkRefused,
		berth.ReasonBackoffLimitExceeded, berth.ReasonClaimWithoutData, berth.ReasonPodFailurePolicy,
		berth.ReasonDeadlineExceeded, berth.ReasonMaxFailedIndexesExceeded, berth.ReasonSourceIgnored:
		return Stalled
	default:
		return Trouble
	}
}

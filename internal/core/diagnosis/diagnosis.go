// Package diagnosis says why something waits. Status, events and the plugin all take their answer from here.
package diagnosis

import (
	"cmp"
	"fmt"
	"strings"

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

// nextSteps covers the reasons whose messages hold numbers and no advice.
var nextSteps = map[string]string{
	berth.ReasonInsufficientCapacity: "Free space (kubectl berth volumes shows what is retained or trashed), " +
		"or add a disk. It then starts by itself.",
	berth.ReasonNoMatchingDisk: "Change the volume's size, types or selectors, or add a disk that matches.",
	berth.ReasonDiskUnavailable: "Repair or uncordon the disk or its node (kubectl berth disks -o wide). " +
		"It then starts by itself.",
	berth.ReasonAgentBehind:   awaitAgents,
	berth.ReasonPoolNotFound:  "Apply the DiskPool, or correct its name.",
	berth.ReasonPoolNotReady:  "See kubectl describe diskpools.",
	berth.ReasonUnschedulable: "Berth's disks are not the cause. Give the pod what the scheduler names.",
	berth.ReasonStarting:      "If this lasts, see kubectl describe pod.",
	berth.ReasonClaimDeleted: "The claim cannot be kept. Delete the pod too; " +
		"kubectl berth volumes then shows whether the data can be restored.",
	berth.ReasonMoving:       "It goes on by itself; kubectl get volumeoperations shows how far it is.",
	berth.ReasonStartTimeout: "Correct the image or whatever else the pod's events name.",
}

// Advise gives a cause, which may be nil, the usual next step for its reason unless it has one of its own.
func Advise(c *berth.Cause) *berth.Cause {
	if c == nil {
		return nil
	}
	return c.Then(cmp.Or(c.NextStep, nextSteps[c.Reason]))
}

// Examples bounds each list in a message.
const Examples = 3

// FirstFew joins the first few items, and counts the rest.
func FirstFew(items []string) string {
	if len(items) <= Examples {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:Examples], "; "), len(items)-Examples)
}

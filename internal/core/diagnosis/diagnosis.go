package diagnosis

import (
	"strings"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/placement"
)

// Diagnosis is a Cause with what to do about it. A nil Diagnosis says that nothing waits.
type Diagnosis struct {
	Cause
	// NextStep is empty where the message already holds the advice.
	NextStep string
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

// Advise gives a cause the usual next step for its reason.
func Advise(c *Cause) *Diagnosis {
	if c == nil {
		return nil
	}
	return &Diagnosis{Cause: *c, NextStep: nextSteps[c.Reason]}
}

// Refused is the answer for volumes that placement did not admit.
func Refused(r *placement.Refusal) *Diagnosis {
	if r == nil {
		return nil
	}
	return Advise(&Cause{Reason: r.Reason, Message: r.Message})
}

// Text is the message with the next step, for an event.
func (a *Diagnosis) Text() string {
	if a.NextStep == "" {
		return a.Message
	}
	return strings.TrimSuffix(a.Message, ".") + ". " + a.NextStep
}

func (c *Cause) then(nextStep string) *Diagnosis { return &Diagnosis{Cause: *c, NextStep: nextStep} }

package diagnosis

import (
	"cmp"

	berth "berth.dev/berth/api/v1alpha1"
)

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

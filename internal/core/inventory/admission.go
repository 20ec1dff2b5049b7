package inventory

import (
	"fmt"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

// Overallocated is by how much the firm volumes of a disk exceed what it offers.
func (inv *Inventory) Overallocated(disk int) int64 {
	if state := inv.Ledger.Status.Disks[disk].State; state != berth.DiskHealthy && state != berth.DiskFull {
		return 0
	}
	return max(0, -inv.Node.Room(&inv.Node.Disks[disk]).Firm)
}

// Trouble says what is wrong with a disk, in words that follow its name; empty if nothing is.
func (inv *Inventory) Trouble(disk int) string {
	switch d := &inv.Ledger.Status.Disks[disk]; {
	case d.State != berth.DiskHealthy:
		return fmt.Sprintf("is %s: it %s", d.State, d.Message)
	case d.Unenforceable != "":
		return "cannot enforce quotas: " + d.Unenforceable
	case inv.Overallocated(disk) > 0:
		return inv.describeOverallocation(disk)
	case UncappedDataset(d) && d.Type == berth.DiskMount:
		return sharesPool + "use a Path rule with a maxCapacity"
	case UncappedDataset(d):
		return sharesPool + "give its rule a maxCapacity"
	default:
		return ""
	}
}

const sharesPool = "is a ZFS dataset, whose free space every other dataset of its ZFS pool offers too; "

// UncappedDataset reports whether a disk's offer may be another's as well. Each dataset of a ZFS pool looks like
// a filesystem of its own, with all of the pool's free space.
func UncappedDataset(d *berth.DiskStatus) bool {
	return d.Labels[berth.LabelFilesystem] == "zfs" && d.MaxBytes == 0
}

func (inv *Inventory) describeOverallocation(disk int) string {
	text := fmt.Sprintf("is overallocated by %s: it offers %s",
		bytesize.Up(inv.Overallocated(disk)), bytesize.Down(inv.Node.Disks[disk].Capacity))
	if static := inv.Holdings[disk].Static; static > 0 {
		text += fmt.Sprintf(", and PersistentVolumes that Berth did not make take %s", bytesize.Up(static))
	}
	return text + "; free or add space"
}

// AgentBehind reports whether the node's disks were last reported by an agent of another release, as while an
// upgrade rolls. Such an agent finishes what it has begun, releases included, and is given nothing new.
func (inv *Inventory) AgentBehind() bool {
	return len(inv.Ledger.Status.Disks) > 0 && !inv.Ledger.Status.Current()
}

// Behind says so, in words that follow "the agent".
const Behind = "has not been upgraded to the manager's release yet, and gets no new work until it is"

// closed says why a disk admits nothing; empty if it is open.
func (inv *Inventory) closed(disk int) string {
	l := inv.Ledger
	d := &l.Status.Disks[disk]
	backingOff := func(b berth.DiskBackoff) bool { return b.Disk == d.ID && b.Until != nil }
	switch trouble := inv.Trouble(disk); {
	case !l.Scanned():
		return "is being scanned by its agent"
	case trouble != "":
		return trouble
	case inv.rule(disk) == nil:
		return inv.whyNoRule(d)
	case slices.Contains(l.Spec.Cordons, d.ID):
		return "is cordoned"
	case slices.ContainsFunc(l.Spec.Backoffs, backingOff):
		return "is backing off after a failed create"
	case inv.silent():
		return "has an agent that does not answer"
	default:
		return ""
	}
}

// rule is that of the disk with that index, or nil.
func (inv *Inventory) rule(disk int) *berth.LedgerRule {
	d := &inv.Ledger.Status.Disks[disk]
	for i := range inv.Ledger.Spec.Rules {
		if rule := &inv.Ledger.Spec.Rules[i]; rule.Pool == d.Pool && rule.Name == d.Rule {
			return rule
		}
	}
	return nil
}

func (inv *Inventory) whyNoRule(d *berth.DiskStatus) string {
	for _, refusal := range inv.Ledger.Status.Refusals {
		if refusal.Pool == d.Pool && refusal.Path == d.Path {
			return refusal.Message
		}
	}
	return "is matched by no rule any more"
}

// silent holds from a create that timed out until the agent has caught up, so a dead agent costs
// one attempt and no timer.
func (inv *Inventory) silent() bool {
	l := inv.Ledger
	timedOut := func(r berth.Reservation) bool { return r.Release != nil && r.Release.Cause == berth.CauseAgentSilent }
	return l.Status.ObservedGeneration != l.Generation && slices.ContainsFunc(l.Spec.Reservations, timedOut)
}

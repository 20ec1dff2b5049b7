package task

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
)

// admit returns the nodes that an instance may go to, or nil after saying why there is none.
func (d *decider) admit(in *instance, rev *revision) []*placement.Node {
	in.unadmitted = true
	if why := d.orphanOf(in, rev); why != nil {
		in.is(berth.InstanceWaiting, why.reason, why.message)
		return nil
	}
	f := d.fitFor(in, rev)
	if f.refusal != nil {
		full := f.refusal.Reason == berth.ReasonInsufficientCapacity || f.refusal.Reason == berth.ReasonNoMatchingDisk
		if !full || in.Node == "" || d.roomComing(in) || !d.moveAll(in) {
			in.is(berth.InstanceWaiting, f.refusal.Reason, f.refusal.Message)
		}
		return nil
	}
	if !d.book(f) {
		// Others are taking what room there is. In a moment it is known whether any is left.
		d.waiting = append(d.waiting, f.woken())
		d.alarm.Due(d.alarm.Now.Add(time.Second))
		if d.waitsForRoom = true; in.before.State != berth.InstanceWaiting || in.before.Reason != berth.ReasonInsufficientCapacity {
			in.is(berth.InstanceWaiting, berth.ReasonInsufficientCapacity, "the room that it fits in is going to instances ahead of it")
		}
		return nil
	}
	in.unadmitted = false
	if in.Retry != nil && len(f.nodes) > 1 {
		return slices.DeleteFunc(slices.Clone(f.nodes), func(n *placement.Node) bool { return n.Name == in.Retry.Avoid })
	}
	return f.nodes
}

// roomComing reports whether the instance's replaced volumes are about to free space on its node.
func (d *decider) roomComing(in *instance) bool {
	inv := d.machine(in.Node).Inventory
	return inv != nil && slices.ContainsFunc(inv.Ledger.Spec.Reservations, func(r berth.Reservation) bool {
		disk := inv.Disk(r.Disk)
		kept := slices.ContainsFunc(slices.Concat(in.claims(), in.spent), func(v cluster.Volume) bool {
			return v.Claim.UID == r.Claim.UID && v.Claim.Annotations[berth.AnnotationReleaseOrder] == ""
		})
		trashed := r.Release != nil && r.Release.Action == berth.ActionTrash
		return d.owns(in, &r.Claim) && !kept && !trashed && r.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete && disk != nil && disk.State != berth.DiskMissing
	})
}

func (d *decider) owns(in *instance, c *berth.ClaimRef) bool {
	return c != nil && c.Namespace == d.task.Namespace && c.Task == d.task.Name && c.Index == in.Index
}

// orphanOf keeps an instance from starting empty while a disk holds its data, as after a lost cluster.
func (d *decider) orphanOf(in *instance, rev *revision) *issue {
	for _, m := range d.machines() {
		for _, o := range m.Orphans {
			if d.owns(in, o.Claim) && !in.Replacing && o.Message == "" &&
				slices.ContainsFunc(d.missing(in, rev), func(v berth.TaskVolume) bool { return v.Name == o.Claim.Volume }) {
				return &issue{berth.ReasonOrphanFound, fmt.Sprintf("%s has data of its volume %q. Run kubectl berth restore --to-task %s, or kubectl berth purge %[3]s to start empty", m.Node.Name, o.Claim.Volume, o.ID)}
			}
		}
	}
	return nil
}

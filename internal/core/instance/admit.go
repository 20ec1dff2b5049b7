package instance

import (
	"slices"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/placement"
)

const roomIsSpokenFor = "the room that it fits in is going to instances ahead of it"

// admit returns the nodes that an instance may go to, or nil after saying why there is none.
func (d *decider) admit(in *instance, rev *Revision) []*placement.Node {
	in.unadmitted = true
	if why := d.orphanOf(in, rev); why != nil {
		in.waits(why)
		return nil
	}
	f := d.fitFor(in, rev)
	if f.refusal != nil {
		d.await(f)
		in.waits(f.refusal)
		return nil
	}
	if !d.book(f) {
		// Others are taking what room there is. In a moment it is known whether any is left.
		d.await(f)
		d.WakeIn(time.Second)
		if in.before.State != berth.InstanceWaiting || in.before.Reason != berth.ReasonInsufficientCapacity {
			in.set(berth.InstanceWaiting, berth.ReasonInsufficientCapacity, roomIsSpokenFor)
		}
		return nil
	}
	in.unadmitted = false
	if in.Retry != nil && len(f.nodes) > 1 {
		return slices.DeleteFunc(slices.Clone(f.nodes), func(n *placement.Node) bool { return n.Name == in.Retry.Avoid })
	}
	return f.nodes
}

// orphan is a volume of this task that a node has with no claim.
type orphan struct {
	berth.VolumeStatus
	node string
}

// orphanOf keeps an instance from starting empty while a disk holds its data, as after a lost cluster.
func (d *decider) orphanOf(in *instance, rev *Revision) *berth.Cause {
	if d.room.orphans == nil {
		d.room.orphans = d.findOrphans()
	}
	if in.Replacing {
		return nil
	}
	for _, o := range d.room.orphans[in.Index] {
		if slices.ContainsFunc(d.missing(in, rev), func(v berth.TaskVolume) bool { return v.Name == o.Claim.Volume }) {
			return berth.Because(berth.ReasonOrphanFound, "%s has data of its volume %q. "+
				"Run kubectl berth restore --to-task %s, or kubectl berth purge %s to start empty",
				o.node, o.Claim.Volume, o.ID, o.ID)
		}
	}
	return nil
}

func (d *decider) findOrphans() map[int32][]orphan {
	byIndex := map[int32][]orphan{}
	for _, m := range d.machines() {
		for _, o := range m.Orphans {
			if c := o.Claim; c != nil && c.Namespace == d.Task.Namespace && c.Task == d.Task.Name && o.Message == "" {
				byIndex[c.Index] = append(byIndex[c.Index], orphan{o, m.Node.Name})
			}
		}
	}
	return byIndex
}

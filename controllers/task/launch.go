package task

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/view"
	"berth.dev/berth/internal/claims"
	"berth.dev/berth/internal/eligible"
	"berth.dev/berth/internal/placement"
)

const (
	// maxLaunches keeps one large task from holding a worker for long.
	maxLaunches = 100
	// inFlight is how long a pod that the scheduler has not answered keeps others from its room.
	inFlight = 30 * time.Second

	provisioning = "its volumes are being reserved and made"
)

// launch gives an instance a pod, and the claims that it lacks, if it is its turn and they fit.
func (d *decider) launch(in *instance) {
	if d.reclaim(in) {
		return
	}
	rev := d.revisionFor(in)
	if why := d.obstacle(in, rev); why != nil {
		in.is(berth.InstanceWaiting, why.reason, why.message)
		d.grow(in)
		return
	}
	missing := d.missing(in, rev)
	if len(missing) == 0 {
		d.launches++
		in.is(berth.InstanceStarting, berth.ReasonStarting, "its pod returns to its data on "+in.Node)
		d.create(in, createPod{d.newPod(in, rev, nil)})
		return
	}
	nodes := d.admit(in, rev)
	// An earlier attempt may have left claims with no volume. They serve again unless they are stale.
	if chosen := func(v view.Volume) bool { return unplaced(v) && claims.SelectedNode(v.Claim) != "" }; nodes == nil || in.has(chosen) || d.outdatedClaims(in) {
		for _, v := range in.claims() {
			if unplaced(v) && !terminating(v) {
				in.do(deleteClaim{v, ""})
			}
		}
		if nodes != nil {
			in.is(berth.InstancePlacing, berth.ReasonProvisioning, provisioning)
		}
		return
	}
	d.launches++
	in.is(berth.InstancePlacing, berth.ReasonProvisioning, provisioning)
	var steps []action
	for _, v := range missing {
		if _, exists := in.live[v.Name]; !exists {
			steps = append(steps, createClaim{d.newClaim(in, v)})
		}
	}
	d.create(in, append(steps, createPod{d.newPod(in, rev, nodes)})...)
}

func (d *decider) create(in *instance, steps ...action) {
	if in.do(steps...); d.refused != nil {
		in.is(berth.InstanceWaiting, d.refused.reason, d.refused.message)
	}
}

// missing lists the volumes of a revision that have neither a volume nor a reservation.
func (d *decider) missing(in *instance, rev *revision) []berth.TaskVolume {
	return slices.DeleteFunc(slices.Clone(d.spec.Volumes), func(v berth.TaskVolume) bool {
		held, exists := in.live[v.Name]
		return !rev.mounts(v.Name) || (exists && !unplaced(held))
	})
}

func (d *decider) mayRetry(in *instance) bool {
	return in.Retry == nil || d.alarm.Due(in.Retry.After.Time)
}

// obstacle says why an instance gets no pod now, whatever room there is.
func (d *decider) obstacle(in *instance, rev *revision) *issue {
	for _, v := range d.inUse(in) {
		switch {
		case terminating(v):
			return &issue{berth.ReasonStopping, "waiting for claim " + v.Claim.Name + " to go"}
		case restored(v) && unbound(v):
			return &issue{berth.ReasonProvisioning, "waiting for claim " + v.Claim.Name + " to be restored"}
		case v.Reservation != nil && v.Reservation.Revoked:
			return &issue{berth.ReasonStopping, "claim " + v.Claim.Name + " is revoked; the instance starts again on a fresh volume"}
		case v.Reservation != nil && v.Report(v.Reservation.ID).State == berth.VolumeHeld:
			return overSize(v)
		}
	}
	switch {
	case rev == nil:
		return d.problem
	case d.mayRetry(in):
		return d.turn(in)
	case in.Retry.Avoid != "":
		return &issue{berth.ReasonStartTimeout, fmt.Sprintf("no container started on %s in time, %d times in a row; see its pod's events. The next try is at %s", in.Retry.Avoid, in.Retry.Timeouts, in.Retry.After.UTC().Format(time.RFC3339))}
	default:
		return &issue{berth.ReasonBackOff, "its pod ended; the next try is at " + in.Retry.After.UTC().Format(time.RFC3339)}
	}
}

func (d *decider) turn(in *instance) *issue {
	active := d.launches
	for _, other := range d.instances {
		if other.State.Finished() || other == in {
			continue
		}
		if other.pod != nil {
			active++
		}
		if d.spec.PodManagementPolicy == berth.OrderedReady && other.Index < in.Index && !other.available {
			return &issue{berth.ReasonQueued, "it starts when the instances before it are ready"}
		}
		// With one unplaced instance at a time, the counts that spread rests on are exact.
		unsure := (other.pod != nil || other.State == berth.InstancePlacing && other.Index < in.Index) && !other.has(bound)
		if len(d.spec.Spread) > 0 && in.Node == "" && unsure {
			return &issue{berth.ReasonQueued, "under spread, instances are placed one at a time"}
		}
	}
	switch {
	case d.spec.Parallelism != nil && active >= int(*d.spec.Parallelism):
		return &issue{berth.ReasonQueued, "it starts when a running instance finishes"}
	case d.refused != nil && d.refused.reason == berth.ReasonCreateRefused && d.launches > 0:
		// One instance is enough to find out whether the API server still refuses.
		return d.refused
	case d.launches >= maxLaunches:
		d.alarm.Due(d.alarm.Now.Add(time.Second))
		return &issue{berth.ReasonQueued, "it starts in a moment"}
	default:
		return nil
	}
}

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
		d.waiting = append(d.waiting, f.want.woken())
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
		kept := slices.ContainsFunc(slices.Concat(in.claims(), in.spent), func(v view.Volume) bool {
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

// placing handles a pod that waits for volumes. If the nodes that it may use have gone stale, it is
// taken back with its empty claims and placed again.
func (d *decider) placing(in *instance) {
	in.is(berth.InstancePlacing, berth.ReasonProvisioning, provisioning)
	rev := d.revisions[in.Revision]
	if rev == nil || !in.has(unplaced) {
		return
	}
	age := d.alarm.Now.Sub(in.pod.CreationTimestamp.Time)
	d.alarm.Due(d.alarm.Now.Add(min(max(age/2, 2*time.Second), time.Minute)))
	scheduled := condition(in.pod, corev1.PodScheduled)
	stuck := scheduled.Reason == corev1.PodReasonUnschedulable && age > 2*time.Second
	if stuck {
		in.Reason, in.Message = berth.ReasonUnschedulable, scheduled.Message
	}
	f := d.fitFor(in, rev)
	allowed := f.nodes
	if filter := eligible.For(&in.pod.Spec); age > 2*time.Second {
		allowed = slices.DeleteFunc(slices.Clone(f.nodes), func(n *placement.Node) bool { return !filter.Selects(d.machine(n.Name).Object) })
	}
	if !stuck && age < inFlight {
		d.book(f)
	}
	stale := len(allowed) == 0 || (stuck && (len(allowed) < len(f.nodes) || d.outdatedClaims(in)))
	// The wait doubles with each round that the instance spends here.
	if !stale || !d.alarm.Elapsed(in.pod.CreationTimestamp.Time, min(max(d.inState(in)/2, time.Second), maxBackoff)) && f.refusal == nil {
		return
	}
	if in.Retry != nil {
		in.Retry.Avoid = ""
	}
	in.do(withdrawPod{in.pod})
}

func (d *decider) outdatedClaims(in *instance) bool {
	return slices.ContainsFunc(d.inUse(in), func(v view.Volume) bool {
		return unplaced(v) && !claims.SameRequest(v.Claim, d.newClaim(in, *d.volumeSpec(v.Claim.Labels[berth.LabelVolume])))
	})
}

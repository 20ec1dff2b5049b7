package task

import (
	"fmt"
	"slices"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

const (
	// maxLaunches keeps one large task from holding a worker for long.
	maxLaunches = 100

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
	if chosen := func(v cluster.Volume) bool { return unplaced(v) && claims.SelectedNode(v.Claim) != "" }; nodes == nil || in.has(chosen) || d.outdatedClaims(in) {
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

package instance

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/placement"
)

func toReplace(v cluster.Volume) bool { return v.Claim.Annotations[berth.AnnotationReplace] == "true" }

func mayMoveAlong(v cluster.Volume) bool {
	return v.Claim.Annotations[berth.AnnotationReplace] == berth.ReplaceIfNeeded
}

// replaceAsked starts the replacements that people asked for. Marking the claims is the whole decision;
// the new incarnation follows from them.
func (d *decider) replaceAsked() {
	for _, in := range d.instances {
		if !unfinished(in) || in.settled || in.retiring() {
			continue
		}
		// A crash between two marks leaves only the claims that were to move along.
		if in.has(toReplace) || (in.renewing() && in.has(mayMoveAlong)) {
			d.replace(in)
		}
	}
}

func (d *decider) replace(in *instance) {
	if in.halted {
		in.blocked = berth.Because(berth.ReasonReplacing, "it is stopped, and is replaced when it is started")
		return
	}
	usesBudget := in.available && !d.Task.RunsToCompletion()
	if usesBudget && d.down >= d.spec.MaxUnavailable {
		in.blocked = berth.Because(berth.ReasonReplacing,
			"its replacement waits for the other instances to be available%s", d.namingHalted())
		return
	}
	orders, why := d.replacement(in)
	if why != nil {
		in.blocked = berth.Because(berth.ReasonReplacementWaiting,
			"nothing stops until its replacement has room, and kubectl berth replace --cancel takes the request back. %s",
			why.Message)
		return
	}
	if len(orders) == 0 {
		return
	}
	if usesBudget {
		d.down++
	}
	d.startReplacement(in, orders)
}

// replacement gives the orders for what was asked, or says why there is no room. The instance stays
// on its node if it can, and moves only if every other volume may go too.
func (d *decider) replacement(in *instance) ([]Order, *berth.Cause) {
	next, old := in.nextIncarnation(), only(in.claims(), toReplace)
	orders := d.ordersFor(in, old, replacementAsked, next)
	why := d.bookReplacement(in, old, orders)
	others := except(in.used, old)
	if why == nil || len(others) == 0 || d.waitsItsTurn(in) {
		return orders, why
	}
	along := d.ordersFor(in, others, movedAlong, next)
	if len(along) < len(others) {
		return nil, berth.Because(why.Reason, "Its other volumes keep it on %s; replacing them too lets it move. %s",
			in.Node, why.Message)
	}
	return append(orders, along...), d.bookReplacement(in, in.claims(), orders)
}

// hasReplacement reports whether an instance has nothing more to get in place of what it gave up.
func (d *decider) hasReplacement(in *instance) bool {
	scheduled := in.pod != nil && in.pod.Spec.NodeName != ""
	return scheduled || len(only(in.used, bound)) == len(d.spec.Volumes)
}

// aboutToTakeRoom reports whether a replacement is on its way. One that is queued is not: it may be
// waiting for the very instance that would wait for it.
func (d *decider) aboutToTakeRoom(in *instance) bool {
	moving := diagnosis.SeverityOf(in.Reason) == diagnosis.Passing && in.Reason != berth.ReasonQueued
	return in.Replacing && !in.halted && moving && !d.Alarm.Due(in.Since.Add(maxBackoff))
}

// waitsItsTurn keeps two replacements from counting on the same room.
func (d *decider) waitsItsTurn(in *instance) bool { return d.replacing != nil && d.replacing != in }

// bookReplacement sets room aside for an instance without some of its claims, or says why there is
// none. The orders are those whose erase may make the room.
func (d *decider) bookReplacement(in *instance, old []cluster.Volume, orders []Order) *berth.Cause {
	if d.waitsItsTurn(in) {
		return berth.Because(berth.ReasonQueued, "Instance %d gets its fresh volumes first.", d.replacing.Index)
	}
	f := d.fitReplacement(in, old, append(d.ordersFor(in, in.superseded, replacementPlaced, 0), orders...))
	switch {
	case f.refusal != nil:
		d.await(f)
		return f.refusal
	case len(old) > 0 && !d.book(f):
		d.WakeIn(time.Second)
		return berth.Because(berth.ReasonInsufficientCapacity, roomIsSpokenFor)
	default:
		return nil
	}
}

// fitReplacement places an instance as it would be without some of its claims, once the orders are carried out.
func (d *decider) fitReplacement(in *instance, old []cluster.Volume, orders []Order) *fit {
	kept := except(in.used, old)
	rev := d.Revisions[d.Current]
	if own := d.Revisions[in.Revision]; d.canRun(own, kept) && (rev == nil || slices.ContainsFunc(kept, bound)) {
		rev = own
	}
	if rev == nil {
		return &fit{refusal: cmp.Or(d.Problem, berth.Because(berth.ReasonInvalidSpec, "it has no template"))}
	}
	f := d.search(in, rev, kept, orders)
	if why := d.neverRuns(f); why != "" {
		f.refusal = berth.Because(berth.ReasonUnschedulable, "Its pod cannot run where there is room: %s", why)
	}
	return f
}

// needsFreedRoom reports whether a replacement fits only once the orders are carried out.
func (d *decider) needsFreedRoom(in *instance, orders []Order) bool {
	if in.pod != nil {
		return false
	}
	return d.fitReplacement(in, nil, nil).refusal != nil && d.fitReplacement(in, nil, orders).refusal == nil
}

// holdRoomForReplacement keeps other tasks from the room while the old pod stops.
func (d *decider) holdRoomForReplacement(in *instance) {
	// A pod can take any time to stop, and its task has no claim on the room for that long.
	if in.Replacing && d.timeInState(in) < inFlightLimit {
		d.book(d.fitReplacement(in, nil, nil))
		d.WakeIn(inFlightLimit)
	}
}

// withFreedRoom returns a node as it will be once the orders are carried out.
func withFreedRoom(node *placement.Node, orders []Order) *placement.Node {
	for _, o := range orders {
		if !o.freesRoom() || o.volume.NodeName != node.Name {
			continue
		}
		r := o.volume.Reservation
		if i := node.Index(r.Disk); i >= 0 {
			slots := node.Slots
			node = node.Clone()
			node.Book(i, -r.Bytes, r.Revocable)
			node.Slots, node.Disks[i].Occupied = slots+1, false
		}
	}
	return node
}

// renewing reports whether a replacement has begun and has no claim of its own yet.
func (in *instance) renewing() bool {
	isNew := func(v cluster.Volume) bool { return claims.Ref(v.Claim).Incarnation == in.Incarnation }
	return in.Replacing && in.pod == nil && !in.has(isNew)
}

func (in *instance) nextIncarnation() int32 {
	if in.renewing() {
		return in.Incarnation
	}
	return in.Incarnation + 1
}

func (d *decider) startReplacement(in *instance, orders []Order) {
	in.order(orders...)
	in.settled, in.available, d.replacing = true, false, in
	in.set(berth.InstanceWaiting, berth.ReasonReplacing,
		fmt.Sprintf("it becomes incarnation %d, on fresh volumes", in.nextIncarnation()))
}

package move

import (
	"errors"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/uninstall"
)

// begin checks an operation, and puts it in the ledgers.
func (s *stepper) begin() {
	if s.Uninstalling {
		s.step.Status = operation.Fail(s.Operation, s.Now, uninstall.ErrUnderWay)
		return
	}
	if s.lacks(ReadCluster) {
		return
	}
	var err error
	if spec := s.Operation.Spec; spec.Relocate != nil {
		s.relyOnAll()
		err = s.beginRelocation(spec.Relocate)
	} else {
		err = s.beginMove(spec.Move)
	}
	if wait, passing := errors.AsType[plan.Wait](err); passing {
		s.say(berth.ReasonWaiting, "%s", wait)
		s.wakeIn(s.pollAfter())
	} else if err != nil {
		// Nothing is refused for good on a cache's word.
		s.relyOnAll()
		s.step.Status = operation.Fail(s.Operation, s.Now, err)
	}
}

// pollAfter is how soon to look again at something that is not watched. It grows with the wait.
func (s *stepper) pollAfter() time.Duration {
	return min(max(s.Now.Sub(s.Operation.CreationTimestamp.Time)/20, s.Answer/30), s.Answer)
}

// openRoute finds a route that can be taken now. Drains that plan at once all plan for the emptiest node, and
// even for each other's, so a drain's move may leave its plan.
func (s *stepper) openRoute(ask *berth.MoveOperation) (*Route, error) {
	route, err := s.Route(ask)
	astray := err != nil || (s.hasTurn(route.From, route.Legs[0].Source) && s.busy(route) != nil)
	if astray && s.Operation.Labels[berth.LabelDrain] != "" {
		anywhere := *ask
		anywhere.ToNode = ""
		route, err = s.Route(&anywhere)
	}
	if err != nil {
		return nil, err
	}
	return route, s.busy(route)
}

// beginMove writes the source's ledger first, where only one move of a volume can get in.
func (s *stepper) beginMove(ask *berth.MoveOperation) error {
	route, err := s.openRoute(ask)
	if err != nil {
		return err
	}
	from, to := route.From, route.To
	for _, leg := range route.Legs {
		r, disk := leg.Source, to.Node.Disks[leg.Disk]
		p := &pair{ref: r.Claim, source: r, Passage: berth.Passage{
			Operation: s.UID, Hostname: to.Ledger.Spec.Hostname, Bytes: leg.Bytes,
			Rollback: leg.Rollback, From: from.Place(r),
			To: berth.VolumePlace{Node: to.Node.Name, Disk: disk.ID, Path: disk.Path, Volume: s.NewID()},
		}}
		s.pairs = append(s.pairs, p)
		s.change(p.From, lifecycle.Move, lifecycle.Person).Move = &berth.Move{
			Passage: p.Passage, Phase: berth.MoveCopying, Since: s.now(), Peer: to.Ledger.Status.Copier,
			BytesPerSecond: s.limits(r).BytesPerSecond / int64(len(route.Legs)), ShadowBytes: shadowRoom(route, r),
			Pods: writersAmong(route.Pods),
		}
	}
	for i, p := range s.pairs {
		move := &berth.Move{Passage: p.Passage, Phase: berth.MoveCopying, Since: s.now(), Peer: from.Ledger.Status.Copier}
		target := s.successor(p, move)
		target.Fill = route.Legs[i].Fill
		s.add(p.To.Node, target, lifecycle.Move)
	}
	s.progress().Phase = berth.MoveCopying
	s.say(berth.ReasonInProgress, "copying to %s", s.pairs[0].To)
	return nil
}

// successor is the target's reservation, with no state yet.
func (s *stepper) successor(p *pair, move *berth.Move) berth.Reservation {
	r := p.source
	return berth.Reservation{
		ID: p.To.Volume, Since: s.now(), Pool: r.Pool, Disk: p.To.Disk, Path: p.To.Path, Bytes: p.Bytes, Move: move,
		Claim: r.Claim, Owner: r.Owner, ReclaimPolicy: r.ReclaimPolicy, Revocable: r.Revocable, Ephemeral: r.Ephemeral,
	}
}

// shadowRoom is what to reserve for reflinks on the source, or 0 for none. The pod may rewrite every block,
// and the agent then counts the old ones as others' use too, so the disk needs twice that to spare. Where
// use is enforced or lent, those blocks could cost someone a pod or a volume.
func shadowRoom(route *Route, r *berth.Reservation) int64 {
	node, disk := route.From.Node, route.From.Disk(r.Disk)
	var needed int64
	for _, leg := range route.Legs {
		if leg.Fill != nil {
			return 0
		}
		needed += 2 * leg.Source.Bytes
		if route.To.Node.Name == node.Name && route.To.Ledger.Status.Disks[leg.Disk].Filesystem == disk.Filesystem {
			return 0
		}
	}
	room := node.Room(&node.Disks[node.Index(r.Disk)])
	suitable := disk.Labels[berth.LabelFilesystem] == "xfs" && disk.State == berth.DiskHealthy && inventory.Reflinks(disk)
	if !suitable || min(room.Firm, room.Revocable) < needed {
		return 0
	}
	return r.Bytes
}

package move

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/uninstall"
	"berth.dev/berth/internal/core/volumes"
)

// stallAnswers is for how many times Options.Answer a copy may make no progress: time for a node to reboot.
const stallAnswers = 20

// advance takes a move that is in the ledgers one step on.
func (s *stepper) advance() {
	if s.any(given) {
		s.handOver()
		return
	}
	if s.any(func(p *pair) bool { return p.source == nil || p.target == nil }) {
		// If the operation has not started, only its first write was made, and it begins again.
		s.undo("a ledger has lost its record of the move")
		return
	}
	s.noteProgress()
	if why := s.failure(); why != "" {
		s.undo(why)
		return
	}
	s.introduce()
	switch s.order().Phase {
	case berth.MoveCopying:
		s.copying()
	case berth.MoveClosing:
		s.closing()
	case berth.MoveStopping:
		s.stopping()
	default:
		s.lastPass()
	}
}

func given(p *pair) bool {
	is := func(r *berth.Reservation) bool { return r != nil && r.Move.Phase == berth.MoveGiven }
	return is(p.source) || is(p.target)
}

// order is what all of the sources have in common.
func (s *stepper) order() *berth.Move { return s.pairs[0].source.Move }

func (s *stepper) noteProgress() {
	status := s.progress()
	status.Phase, status.Pass, status.CopiedBytes, status.TotalBytes = s.order().Phase, 0, 0, 0
	for _, p := range s.pairs {
		c := s.read(p)
		status.Pass = min(cmp.Or(status.Pass, c.Passes+1), c.Passes+1)
		status.TotalBytes += c.TotalBytes
		if c.Passes > 0 {
			c.CoveredBytes = c.TotalBytes
		}
		status.CopiedBytes += min(c.CoveredBytes, c.TotalBytes)
	}
}

// read is the word of the agent that fills a pair's target.
func (s *stepper) read(p *pair) berth.CopyStatus {
	if p.target.Fill == nil {
		return s.copyAt(p, p.From)
	}
	var c berth.CopyStatus
	if from := s.machine(p.target.Fill.From.Node); from.Inventory != nil {
		_, c = from.Reading(p.target)
	}
	c.CaughtUp = s.machine(p.To.Node).Filled(p.To.Volume)
	return c
}

// failure says why a move that has not been given cannot go on.
func (s *stepper) failure() string {
	if !s.wanted() {
		return "it was cancelled"
	}
	if earlier := s.progress().Failure; earlier != "" {
		return earlier
	}
	if s.Uninstalling {
		return uninstall.ErrUnderWay.Error()
	}
	if awaited := s.awaited(); len(awaited) > 0 && s.rollsBack() {
		return cannotRollBack(awaited[0]).Error()
	}
	for _, p := range s.pairs {
		if why := s.failureOf(p); why != "" {
			return why
		}
	}
	order, limit := s.order(), s.limits(s.pairs[0].source).MaxStop
	if order.Phase != berth.MoveCopying && s.step.Alarm.Elapsed(order.Since.Time, limit) {
		return fmt.Sprintf("it was closed for longer than maxStop (%s), in phase %s%s", limit, order.Phase, s.heldUpBy())
	}
	stall := stallAnswers * s.Answer
	if order.Phase == berth.MoveCopying && !s.caughtUp() && s.step.Alarm.Due(s.Now.Add(stall-s.Idle)) {
		return fmt.Sprintf("the copy made no progress for %s%s", stall, s.heldUpBy())
	}
	return ""
}

func (s *stepper) failureOf(p *pair) string {
	from, to := s.machine(p.From.Node), s.machine(p.To.Node)
	closed := p.source.Move.Phase != berth.MoveCopying
	switch source, target := s.copyAt(p, p.From), s.copyAt(p, p.To); {
	case p.claim == nil || p.claim.DeletionTimestamp != nil:
		return fmt.Sprintf("claim %s was deleted", p.ref)
	case !volumes.At(p.pv, p.From) || p.pv.DeletionTimestamp != nil:
		return fmt.Sprintf("the PersistentVolume of claim %s was deleted", p.ref)
	case p.source.Revoked || p.target.Revoked:
		return fmt.Sprintf("the space that claim %s borrows is needed", p.ref)
	case to.Object == nil || (closed && cluster.NodeLost(to.Object)):
		return fmt.Sprintf("node %s is not ready or is gone", p.To.Node)
	case from.Object == nil:
		return fmt.Sprintf("node %s is gone", p.From.Node)
	case s.report(p.From).State == berth.VolumeLost:
		return fmt.Sprintf("the volume of claim %s is no longer on its disk", p.ref)
	case p.target.Fill != nil && p.target.Fill.Failure != "" && !to.Filled(p.To.Volume):
		return fmt.Sprintf("claim %s could not be filled from the snapshot: %s", p.ref, p.target.Fill.Failure)
	case source.Failure != "":
		return fmt.Sprintf("claim %s could not be read from %s: %s", p.ref, p.From, source.Failure)
	case target.Failure != "":
		return fmt.Sprintf("claim %s could not be written to %s: %s", p.ref, p.To, target.Failure)
	default:
		return ""
	}
}

// heldUpBy is what the agents wait for, to end a sentence with.
func (s *stepper) heldUpBy() string {
	for _, p := range s.pairs {
		if why := cmp.Or(s.copyAt(p, p.From).Waiting, s.copyAt(p, p.To).Waiting); why != "" {
			return ": " + why
		}
	}
	return ""
}

// introduce keeps each end's order up with the other agent, whose key and address change when it restarts.
func (s *stepper) introduce() {
	for _, p := range s.pairs {
		if peer := s.machine(p.To.Node).Ledger.Status.Copier; peer != p.source.Move.Peer {
			s.change(p.From, lifecycle.Advance, lifecycle.Manager).Move.Peer = peer
		}
		if peer := s.machine(p.From.Node).Ledger.Status.Copier; peer != p.target.Move.Peer {
			s.change(p.To, lifecycle.Advance, lifecycle.Manager).Move.Peer = peer
		}
	}
}

func (s *stepper) caughtUp() bool {
	return !s.any(func(p *pair) bool { return !s.read(p).CaughtUp })
}

func (s *stepper) copying() {
	if !s.caughtUp() {
		s.followPods()
		s.tidy()
		s.say(berth.ReasonInProgress, "copying to %s%s", s.pairs[0].To, s.heldUpBy())
		return
	}
	if s.lacks(ReadPods) {
		return
	}
	settled := s.followPods()
	if why := s.whyNotClose(settled); why != "" {
		s.tidy()
		s.say(berth.ReasonWaiting, "the copy is kept up to date, and the pods run on: %s", why)
		s.wakeIn(s.pollAfter())
		return
	}
	// The cluster is read last, since the API server can take seconds to answer for an eviction.
	if s.step.Needs != 0 || s.lacks(ReadCluster) {
		return
	}
	if why := s.whyNever(); why != "" {
		s.relyOnAll()
		s.undo(why)
		return
	}
	s.mark()
	token := string(s.NewID())
	s.changeSources(func(_ *pair, m *berth.Move) { m.Phase, m.Token, m.Since = berth.MoveClosing, token, s.now() })
	s.say(berth.ReasonInProgress, "closing the source")
}

func (s *stepper) whyNotClose(settled bool) string {
	first := s.pairs[0]
	if err := cmp.Or(serves(s.machine(first.From.Node)), serves(s.machine(first.To.Node))); err != nil {
		return err.Error()
	}
	if why := claims.WaitFor(s.awaited()); why != "" {
		return why
	}
	if !settled {
		return "a pod has just gone, and may still be running"
	}
	return s.evictionDenied()
}

func (s *stepper) evictionDenied() string {
	s.step.ToEvict = slices.DeleteFunc(s.writers(), stopping)
	if len(s.step.ToEvict) > 0 && s.lacks(ReadEvictions) {
		return ""
	}
	return s.Denied
}

// whyNever repeats the first checks just before the pods are stopped, since a copy can take hours.
func (s *stepper) whyNever() string {
	var moving []volume
	for _, p := range s.pairs {
		took := time.Duration(s.copyAt(p, p.From).PassMilliseconds) * time.Millisecond
		if limit := s.limits(p.source).MaxStop; took > limit {
			return fmt.Sprintf("a pass over claim %s takes %s, more than maxStop (%s), and gets no shorter",
				p.ref, took.Round(time.Second), limit)
		}
		moving = append(moving, volume{p.claim, s.machine(p.From.Node), p.source})
	}
	from, to := moving[0].on, s.machine(s.pairs[0].To.Node)
	if all := s.linked(moving); from.Node.Name != to.Node.Name && len(all) > len(moving) {
		return fmt.Sprintf("claim %s is now used together with it; move it again, and both go", all[len(moving)].Claim)
	}
	ask := s.Operation.Spec.Move
	if err := s.checkPods(moving, to, ask != nil && ask.ToNode != ""); err != nil {
		return err.Error()
	}
	return s.Unguarded
}

// mark prepares the claims and PersistentVolumes for a swap. It reports whether they were ready.
func (s *stepper) mark() (ready bool) {
	before := len(s.step.Actions)
	for _, p := range s.pairs {
		if p.claim != nil && p.claim.Labels[berth.LabelMoving] != string(s.UID) {
			s.do(plan.LabelClaim{Claim: p.claim, Operation: s.UID})
		}
		if !p.marked() {
			s.do(plan.MarkPV{PV: p.pv, Mark: volumes.LeavingMark(p.Passage)})
		}
	}
	return len(s.step.Actions) == before
}

func (p *pair) marked() bool {
	passage, marked := volumes.Leaving(p.pv)
	return marked && passage == p.Passage
}

// lastPass gives the volumes once every target is whole under the token that stands.
func (s *stepper) lastPass() {
	s.say(berth.ReasonInProgress, "copying what is left%s", s.heldUpBy())
	partial := func(p *pair) bool {
		if p.Rollback != "" {
			return !s.read(p).CaughtUp
		}
		return s.copyAt(p, p.To).Token != s.order().Token
	}
	if awaited := s.awaited(); len(awaited) > 0 {
		// It is tied to the source, so a give would cost it its run. A target that may be sealed takes no further pass.
		s.undo(fmt.Sprintf("pod %s came during the last pass, and a stop would fail its work; move the claim again",
			awaited[0].Name))
		return
	}
	if s.any(partial) || !s.mark() {
		return
	}
	s.changeSources(func(p *pair, m *berth.Move) {
		m.Phase, m.Since, m.Saved, m.ShadowBytes = berth.MoveGiven, s.now(), volumes.Save(p.pv), 0
	})
	s.open(func(p *pair) *berth.SavedVolume { return volumes.Save(p.pv) })
}

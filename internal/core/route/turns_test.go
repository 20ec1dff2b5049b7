package route_test

import (
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/test/stage"
)

// movingOn gives a node another operation's move, which waits for something unless that is "".
func movingOn(node, waiting string) func(*stage.Scene) {
	return func(s *stage.Scene) {
		s.Pool.Spec.Moves.MaxPerNode = 1
		s.AddVolume(node, "other", 1)
		all := s.Ledgers[node].Spec.Reservations
		all[len(all)-1].Move = &berth.Move{Passage: berth.Passage{Operation: "another"}, Stop: berth.Stop{Waiting: waiting}}
	}
}

func TestWhatAMoveWaitsForBeforeItBegins(t *testing.T) {
	copied := func(s *stage.Scene) { s.Source().Readers = []berth.Reader{{}} }
	moving := func(s *stage.Scene) { s.Source().Move = &berth.Move{} }
	budget := func(s *stage.Scene) { s.Denied = "the budget allows none" }
	for name, c := range map[string]struct {
		given stage.Changes
		says  string
		// reads says that it takes more than the move's own objects to tell.
		reads bool
		queue string
	}{
		"a turn at its own node": {stage.Changes{movingOn("a", "")},
			"a is in as many moves as maxPerNode (1)", false, "a"},
		"a turn at its target": {stage.Changes{movingOn("b", "")},
			"b is in as many moves as maxPerNode (1)", true, ""},
		"earlier operations": {stage.Changes{func(s *stage.Scene) {
			s.Ahead = 2
		}}, "a is in as many moves", false, "a"},
		"a copy of its volume": {stage.Changes{copied}, "is being copied to a clone or a snapshot", false, ""},
		"a rollback, for a move": {stage.Changes{stage.RollingBack, moving}, "is being moved; this goes on",
			false, ""},
		"a rollback, for its budget":     {stage.Changes{stage.RollingBack, budget}, "the budget allows none", false, ""},
		"not a move, for its budget":     {stage.Changes{budget}, "copying to", true, ""},
		"not for a move that waits":      {stage.Changes{movingOn("a", "a budget")}, "copying to", true, ""},
		"nor for one that waits to come": {stage.Changes{movingOn("b", "a budget")}, "copying to", true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), stage.New(c.given...)
			step, asked := s.DecideAsking(g)
			g.Expect(step.Status.Conditions).To(ContainElement(HaveField("Message", ContainSubstring(c.says))))
			g.Expect(slices.Contains(asked, route.ReadCluster)).To(Equal(c.reads))
			g.Expect(step.Queue).To(Equal(c.queue))
			acts := len(step.Actions) > 0
			g.Expect(acts).To(Equal(c.says == "copying to"))
		})
	}
}

func TestAWaitIsToldOnceOnTheOperationAndItsClaim(t *testing.T) {
	g, s := NewWithT(t), stage.New(movingOn("a", ""))
	s.Round(g, stage.Unlimited)
	s.Round(g, stage.Unlimited)
	g.Expect(s.Notices).To(HaveExactElements(
		HaveField("Regarding", s.Op), And(HaveField("Regarding", s.Claim()), HaveField("Reason", berth.ReasonWaiting)),
	))
}

func TestADrainGoesOnPastMovesThatWaitForABudget(t *testing.T) {
	g, s := NewWithT(t), stage.New(func(s *stage.Scene) {
		s.Pool.Spec.Moves.MaxPerNode = 1
		s.AddVolume("a", "second", 5)
	})
	first := s.Drain()[0]
	first.UID = "first"
	s.Source().Move = &berth.Move{Passage: berth.Passage{Operation: "first",
		From: berth.VolumePlace{Volume: s.Source().ID}}}
	g.Expect(s.Drain(first)).To(BeEmpty())

	s.Source().Move.Waiting = "a budget"
	operation.Report(&first.Status, first, s.Now, berth.ReasonWaiting, "a budget")
	g.Expect(s.Drain(first)).To(ConsistOf(HaveField("Spec.Move.Claims", ConsistOf("second"))))
	g.Expect(operation.Message(s.Op)).To(ContainSubstring("ns/data: a budget"))
}

package move

import (
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
)

// behind has a node's agent report as one of the last release does.
func behind(node string) func(*scene) {
	return func(s *scene) {
		status := &s.ledgers[node].Status
		status.Protocol, status.Features, status.Capabilities = 0, status.Capabilities, nil
	}
}

func TestAMoveWaitsForAnAgentThatIsBehind(t *testing.T) {
	for _, node := range []string{"a", "b"} {
		g, s := NewWithT(t), newScene(behind(node))
		step := s.decide(g)
		g.Expect(step.Actions).To(BeEmpty())
		g.Expect(step.Status.Conditions).To(ContainElement(And(
			HaveField("Reason", berth.ReasonWaiting),
			HaveField("Message", ContainSubstring("the agent on "+node+" has not been upgraded")),
		)))
	}
}

func TestAMoveThatHasBegunEndsUnderAgentsThatAreBehind(t *testing.T) {
	g := NewWithT(t)
	s := newScene().until(g, berth.MoveCopying)
	behind("a")(s)
	behind("b")(s)
	s.finish(g)
	g.Expect(operation.Succeeded(s.op)).To(BeTrue(), operation.Message(s.op))
}

func TestAVolumeIsNotMovedToGrowBecauseItsAgentIsBehind(t *testing.T) {
	s := newScene(behind("a"))
	s.pool.Spec.Growth, s.claim().Spec.Resources.Requests = berth.GrowthMove, storage(20)
	c := s.observed()
	NewWithT(t).Expect(c.outgrown(c.Fleet[0], s.source())).To(BeFalse())
}

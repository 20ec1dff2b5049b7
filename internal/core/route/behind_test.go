package route_test

import (
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/test/stage"
)

// behind has a node's agent report as one of the last release does.
func behind(node string) func(*stage.Scene) {
	return func(s *stage.Scene) {
		status := &s.Ledgers[node].Status
		status.Protocol, status.Features, status.Capabilities = 0, status.Capabilities, nil
	}
}

func TestAMoveWaitsWithItsPodsRunningForAnAgentThatIsBehind(t *testing.T) {
	for _, node := range []string{"a", "b"} {
		for _, begun := range []bool{false, true} {
			g, s := NewWithT(t), stage.New()
			if begun {
				s.Until(g, berth.MoveCopying)
			}
			behind(node)(s)
			for range stage.Enough {
				s.Round(g, stage.Unlimited)
			}
			g.Expect(s.Source().Move != nil).To(Equal(begun))
			g.Expect(s.StateOf(s.Source())).To(Equal(berth.VolumeMade))
			g.Expect(operation.Message(s.Op)).To(ContainSubstring("the agent on " + node + " has not been upgraded"))
		}
	}
}

func TestAVolumeIsNotMovedToGrowBecauseItsAgentIsBehind(t *testing.T) {
	s := stage.New(behind("a"))
	s.Pool.Spec.Growth, s.Claim().Spec.Resources.Requests = berth.GrowthMove, stage.Storage(20)
	none := func(string) *berth.VolumeOperation { return nil }
	NewWithT(t).Expect(s.Observed().Automatic(s.Fleet[0], none, s.Options()).Actions).To(BeEmpty())
}

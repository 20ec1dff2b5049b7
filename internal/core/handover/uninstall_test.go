package handover_test

import (
	"fmt"
	"testing"

	"berth.dev/berth/test/stage"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
)

func TestAnUninstallUndoesAMoveThatIsNotGivenAndFinishesOneThatIs(t *testing.T) {
	for name, given := range map[string]stage.Changes{"a move": nil, "a rollback": {stage.RollingBack}} {
		for phase, finishes := range map[berth.MovePhase]bool{
			"": false, berth.MoveCopying: false, berth.MoveClosing: false, berth.MoveStopping: false,
			berth.MoveLastPass: false, berth.MoveGiven: true,
		} {
			t.Run(fmt.Sprint(name, "/", phase), func(t *testing.T) {
				g, s := NewWithT(t), stage.New(given...)
				if phase != "" {
					s.Until(g, phase)
				}
				s.Uninstalling = true
				s.Finish(g)
				g.Expect(operation.Succeeded(s.Op)).To(Equal(finishes))
				if !finishes {
					g.Expect(operation.Message(s.Op)).To(ContainSubstring("Berth is being uninstalled"))
				}
			})
		}
	}
}

func TestADrainStartsNothingDuringAnUninstall(t *testing.T) {
	g, s := NewWithT(t), stage.New(func(s *stage.Scene) { s.Uninstalling = true })
	g.Expect(s.Drain()).To(BeEmpty())
	g.Expect(operation.Finished(s.Op)).To(BeFalse())
}

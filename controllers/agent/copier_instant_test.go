package agent

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/copier"
)

func TestWhichPassLeavesATrueCopy(t *testing.T) {
	for name, c := range map[string]struct {
		earlier        int
		pass           copier.Summary
		quiet, perFile bool
	}{
		"the first":             {0, copier.Summary{}, false, true},
		"a look that finds all": {1, copier.Summary{}, true, true},
		"one that finds change": {1, copier.Summary{Changed: 1}, false, true},
		"one that is cut short": {1, copier.Summary{Short: true}, false, false},
		"one that omits a file": {1, copier.Summary{Omitted: true, Changed: 1}, false, false},
	} {
		g := NewWithT(t)
		g.Expect(suffices(berth.ConsistencyQuiet, c.earlier, c.pass)).To(Equal(c.quiet), name)
		g.Expect(suffices(berth.ConsistencyStop, c.earlier, c.pass)).To(Equal(c.quiet), name)
		g.Expect(suffices(berth.ConsistencyPerFile, c.earlier, c.pass)).To(Equal(c.perFile), name)
	}
}

func TestCopiesOfOneInstantAreSealedOnlyIfAllAgreeInOnePass(t *testing.T) {
	g, c := NewWithT(t), newTransfers(Options{}, func() {})
	terms := berth.CopyTerms{Instant: "now", Members: 2}
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	g.Expect(c.instantOf(terms).agree(gone, true)).Error().To(MatchError(copier.ErrConnection))
	for _, votes := range [][2]bool{{true, false}, {false, true}, {true, true}} {
		other := make(chan bool, 1)
		c.instantOf(terms).vote(other, votes[0])
		g.Expect(other).NotTo(Receive(), "the vote of a connection that has ended still counts")
		g.Expect(c.instantOf(terms).agree(t.Context(), votes[1])).To(Equal(votes[0] && votes[1]))
		g.Expect(other).To(Receive(Equal(votes[0] && votes[1])))
	}
}

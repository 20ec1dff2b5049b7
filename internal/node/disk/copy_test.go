package disk

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheCopyThatIsInUseHasTheHighestGeneration(t *testing.T) {
	for _, offered := range []bool{true, false} {
		g, source := NewWithT(t), Volume{ID: "v-1", Record: Record{History: History{Offered: offered}}}
		target := Volume{ID: "v-2", Record: Record{History: source.Successor()}}
		target.Record.Token = "token"
		g.Expect(target.Kept()).To(And(HaveField("Lineage", "v-1"), HaveField("Token", "")))
		g.Expect(target.Kept().Generation).To(BeNumerically(">", source.Record.Generation), "the move ended")
		g.Expect(source.Kept().Generation).To(BeNumerically(">=", target.Record.Generation), "it was undone")
		if offered {
			g.Expect(source.Kept().Generation).To(BeNumerically(">", target.Kept().Generation), "it went back")
		}
	}
}

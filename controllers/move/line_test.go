package move

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestMovesChooseTheirTargetsOneAtATimeInOrderOfArrival(t *testing.T) {
	g, l := NewWithT(t), &line{places: map[types.UID]*place{}}
	op := func(uid types.UID, version string) *berth.VolumeOperation {
		return &berth.VolumeOperation{ObjectMeta: metav1.ObjectMeta{UID: uid, ResourceVersion: version}}
	}
	first, second, third := op("first", "8"), op("second", "9"), op("third", "10")
	g.Expect(l.choose(first, "a")).To(BeTrue())
	g.Expect(l.choose(third, "a")).To(BeFalse())
	g.Expect(l.choose(second, "b")).To(BeFalse())
	g.Expect(l.ahead(third, "a")).To(Equal(1))

	g.Expect(l.stepBack("first", "", true)).To(ConsistOf(second.UID))
	g.Expect(l.choose(third, "a")).To(BeFalse(), "it has come after the second")
	g.Expect(l.ahead(third, "a")).To(BeZero())

	// The second finds that its node has no turn left after all.
	g.Expect(l.stepBack("second", "b", false)).To(ConsistOf(third.UID))
	g.Expect(l.choose(third, "a")).To(BeTrue())
	g.Expect(l.waitingAt("b")).To(ConsistOf(second.UID))
}

package ledger

import (
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/test/sample"
)

func TestASpareIsJudgedAgainByTheReportThatOvertookItsErase(t *testing.T) {
	g, m := NewWithT(t), sample.Machine("a", 100, sample.Volume("data", 10))
	read := &world{Ledger: m.Ledger, Fleet: sample.Fleet(m)}
	spare := lifecycle.Spare{ID: "v-old", Data: m.Reservation("v-data").DataKey(), Claimed: true}
	g.Expect(lifecycle.Judge(spare, read.Fleet)).To(Equal(lifecycle.Outdated))

	later := m.Ledger.DeepCopy()
	later.Status.Volumes[0].State = berth.VolumeLost
	again, err := new(reconciler).observeLater(t.Context(), read, later)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(lifecycle.Judge(spare, again.Fleet)).To(Equal(lifecycle.Undecided))
}

package integration

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
)

var _ = DescribeTable("A reservation that would have two roles is refused", func(change func(*berth.Reservation)) {
	r := berth.Reservation{ID: "v-00000000000000000001", State: berth.Committed, Since: metav1.Now()}
	l := &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
	l.Spec.Reservations = []berth.Reservation{r}
	Expect(w.Client.Create(w.Ctx, l.DeepCopy(), client.DryRunAll)).To(Succeed())
	change(&l.Spec.Reservations[0])
	Expect(w.Client.Create(w.Ctx, l, client.DryRunAll)).To(MatchError(ContainSubstring("a reservation has one role")))
},
	Entry("in use and to be erased", func(r *berth.Reservation) { r.Release = &berth.Release{Action: berth.ActionErase} }),
	Entry("in use and being filled", func(r *berth.Reservation) {
		r.Fill = &berth.Fill{From: berth.VolumePlace{Volume: r.ID}, CopyTerms: berth.CopyTerms{Consistency: "Quiet"}}
	}),
	Entry("released and moving", func(r *berth.Reservation) {
		place := berth.VolumePlace{Volume: r.ID}
		r.State, r.Move = berth.Released, &berth.Move{Passage: berth.Passage{From: place, To: place}}
	}),
)

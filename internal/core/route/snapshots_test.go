package route_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/stage"
)

func TestADrainCopiesASnapshotOnceAndSaysWhyItCannot(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.WithSnapshot)
	s.Drain()
	s.Drain()
	copies := s.Ledgers["b"].Spec.Reservations
	g.Expect(copies).To(ConsistOf(And(HaveField("State", berth.Filling),
		HaveField("Snapshot.Replaces", berth.VolumeID("v-monday")))))
	copies[0].Fill.Failure, copies[0].Fill.RetryAt = "cannot read", &metav1.Time{}
	s.Drain()
	g.Expect(s.Op.Status.Drain.Stuck).To(ConsistOf("snapshot ns/monday: cannot read"))

	s = stage.New(stage.WithSnapshot, func(s *stage.Scene) { s.AddVolume("b", "there", 90) })
	s.Drain()
	g.Expect(s.Op.Status.Drain.Stuck).To(ConsistOf(HavePrefix("snapshot ns/monday: there is no room")))
}

func TestADrainWaitsForADeletedSnapshotAndDoesNotCopyIt(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.WithSnapshot)
	s.Ledgers["a"].Spec.Reservations[1].Snapshot.Deleted = true
	todo, err := s.Observed().PlanDrain(&berth.NodeDisks{Node: "a"})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(todo).To(And(HaveField("Snapshots", BeEmpty()), HaveField("Stuck", BeEmpty()), HaveField("Waits", true)))
}

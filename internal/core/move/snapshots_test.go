package move

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/operation"
)

// withSnapshot puts a snapshot of the claim data beside it.
func withSnapshot(s *scene) {
	r := berth.Reservation{
		ID: "v-monday", State: berth.Committed, Pool: "pool", Disk: "a1", Path: "/mnt/1", Bytes: bytesize.Mi,
		Claim:    berth.ClaimRef{Namespace: "ns"},
		Snapshot: &berth.Snapshot{Handle: "v-monday", Name: "monday", Claim: "data", KeepOn: berth.KeepNearest},
	}
	s.ledgers["a"].Spec.Reservations = append(s.ledgers["a"].Spec.Reservations, r)
	s.agents()
}

func rollingBack(s *scene) {
	withSnapshot(s)
	s.op.Spec.Move.Rollbacks = []berth.Rollback{{Claim: "data", Handle: "v-monday", Request: "monday"}}
}

func TestARollbackKeepsWhatItReplacesWhereverTheManagerCrashes(t *testing.T) {
	for policy, action := range map[corev1.PersistentVolumeReclaimPolicy]berth.ReleaseAction{
		corev1.PersistentVolumeReclaimDelete: berth.ActionTrash,
		corev1.PersistentVolumeReclaimRetain: berth.ActionEraseIfEmpty,
	} {
		for crashAt := range 25 {
			g, s := NewWithT(t), newScene(rollingBack)
			s.pv().Spec.PersistentVolumeReclaimPolicy = policy
			for writes := crashAt; writes >= 0; {
				writes = s.round(g, writes)
			}
			s.finish(g)
			g.Expect(operation.Message(s.op)).To(HavePrefix("rolled back on /mnt/1 on a"), "crash at %d", crashAt)
			g.Expect(s.pv().Annotations).To(HaveKeyWithValue(berth.AnnotationRollbacks, "monday"))
			g.Expect(s.source().Release).To(And(HaveField("Action", action), HaveField("Cause", berth.CauseRolledBack)))
		}
	}
}

func TestARollbackThatCannotBeFilledLeavesTheClaimAlone(t *testing.T) {
	g, s := NewWithT(t), newScene(rollingBack)
	s.until(g, berth.MoveCopying)
	l := s.ledgers["a"]
	l.Spec.Reservations[2].Fill.Failure, l.Status.Volumes[2].Copy = "its source is gone", nil
	s.finish(g)
	g.Expect(operation.Message(s.op)).To(ContainSubstring("could not be filled from the snapshot: its source is gone"))
	g.Expect(s.source().State).To(Equal(berth.Committed))
	g.Expect(s.pv().Annotations).NotTo(HaveKey(berth.AnnotationRollbacks))
}

func TestADrainCopiesASnapshotOnceAndSaysWhyItCannot(t *testing.T) {
	g, s := NewWithT(t), newScene(withSnapshot)
	s.drain()
	s.drain()
	copies := s.ledgers["b"].Spec.Reservations
	g.Expect(copies).To(ConsistOf(And(HaveField("State", berth.Filling),
		HaveField("Snapshot.Replaces", berth.VolumeID("v-monday")))))
	copies[0].Fill.Failure, copies[0].Fill.RetryAt = "cannot read", &metav1.Time{}
	s.drain()
	g.Expect(s.op.Status.Drain.Stuck).To(ConsistOf("snapshot ns/monday: cannot read"))

	s = newScene(withSnapshot, func(s *scene) { s.addVolume("b", "there", 90) })
	s.drain()
	g.Expect(s.op.Status.Drain.Stuck).To(ConsistOf(HavePrefix("snapshot ns/monday: there is no room")))
}

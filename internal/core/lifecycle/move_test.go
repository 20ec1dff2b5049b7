package lifecycle_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

// leftByMove makes the volume a moved source whose time in the trash is up.
func leftByMove(s *scene) {
	s.r.State, s.r.PV = berth.Released, ""
	s.r.Release = &berth.Release{Action: berth.ActionTrash, Cause: berth.CauseMoved, EraseAt: &metav1.Time{Time: epoch}}
}

func TestAPersistentVolumeToAMovedSourceIsDeleted(t *testing.T) {
	g, s := NewWithT(t), newScene()
	leftByMove(s)
	p := s.decide(g)
	g.Expect(p.Actions).To(ConsistOf(plan.DiscardPV{PV: s.pv}))
	g.Expect(p.Ledger.Spec.Reservations).To(ConsistOf(HaveField("State", berth.Released)))
}

func TestAMovePinsItsSource(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.r.Move = &berth.Move{Passage: berth.Passage{From: berth.VolumePlace{Volume: s.r.ID}}}
	s.claim.Spec.Resources.Requests = storage(50)
	s.claim.Status.Phase = corev1.ClaimBound
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ConsistOf(HaveField("Bytes", BeEquivalentTo(40))))
	s.deleteClaim()
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ConsistOf(HaveField("State", berth.Committed)))
}

func TestANewLedgerAdoptsALeavingVolumeClosed(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.pv.Annotations[berth.AnnotationLeaving] = volumes.LeavingMark(berth.Passage{
		Operation: "op", From: berth.VolumePlace{Node: nodeName, Volume: s.r.ID}, To: berth.VolumePlace{Volume: volumeID(9)},
	})
	s.Ledger.Spec.Reservations = nil
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ConsistOf(HaveField("Move.Phase", berth.MoveGiven)))
}

func TestOnlyAPartialCopyIsDiscarded(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Ledger.Status.Volumes = append(s.Ledger.Status.Volumes,
		berth.VolumeStatus{ID: volumeID(8), Disk: theDisk.ID, State: berth.VolumeOrphan},
		berth.VolumeStatus{ID: volumeID(9), Disk: theDisk.ID, State: berth.VolumeOrphan, Partial: true})
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ConsistOf(
		HaveField("ID", s.r.ID), And(HaveField("ID", volumeID(9)), HaveField("Release.Action", berth.ActionEraseIfEmpty)),
	))
}

package lifecycle_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/volumes"
)

// leftByMove makes the volume a moved source whose time in the trash is up.
func leftByMove(s *scene) {
	s.r.State, s.r.PV = berth.Released, ""
	s.r.Release = &berth.Release{Action: berth.ActionTrash, Cause: berth.CauseMoved, EraseAt: &metav1.Time{Time: epoch}}
}

func TestWhatAMoveLeftStaysWhileItMayBeTheOnlyCopy(t *testing.T) {
	for name, c := range map[string]struct {
		change func(old *scene, target *scene)
		want   berth.ReleaseAction
	}{
		"the target is well": {func(_, _ *scene) {}, berth.ActionErase},
		"its node is gone":   {func(_, target *scene) { target.Node = nil }, berth.ActionTrash},
		"its disk is missing": {func(_, target *scene) {
			target.Ledger.Status.Disks[0].State = berth.DiskMissing
		}, berth.ActionTrash},
		"its disk hangs": {func(_, target *scene) {
			target.Ledger.Status.Disks[0].State = berth.DiskHung
		}, berth.ActionTrash},
		"nothing is reported": {func(_, target *scene) { target.Ledger.Status.Volumes = nil }, berth.ActionTrash},
		"its folder is gone": {func(_, target *scene) {
			target.Ledger.Status.Volumes[0].State = berth.VolumeLost
		}, berth.ActionTrash},
		"it is in no ledger":       {func(_, target *scene) { target.r = nil }, berth.ActionTrash},
		"nobody wants it any more": {func(old, target *scene) { clear(old.Claims); target.Node = nil }, berth.ActionErase},
	} {
		g, s, target := NewWithT(t), newScene(), newScene()
		leftByMove(s)
		clear(s.PVs)
		c.change(s, target)
		s.Successors[s.r.ID] = cluster.Volume{
			Reservation: target.r, Machine: cluster.Machine{Inventory: inventory.Of(target.Ledger), Object: target.Node},
		}
		g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ConsistOf(HaveField("Release.Action", c.want)), name)
	}
}

func TestAPersistentVolumeToAMovedSourceIsDeleted(t *testing.T) {
	g, s := NewWithT(t), newScene()
	leftByMove(s)
	plan := s.decide(g)
	g.Expect(plan.Discard).To(ConsistOf(s.pv))
	g.Expect(plan.Ledger.Spec.Reservations).To(ConsistOf(HaveField("State", berth.Released)))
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

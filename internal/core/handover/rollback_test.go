package handover_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/test/stage"
)

func TestARollbackKeepsWhatItReplacesWhereverTheManagerCrashes(t *testing.T) {
	for policy, action := range map[corev1.PersistentVolumeReclaimPolicy]berth.ReleaseAction{
		corev1.PersistentVolumeReclaimDelete: berth.ActionTrash,
		corev1.PersistentVolumeReclaimRetain: berth.ActionEraseIfEmpty,
	} {
		for crashAt := range 25 {
			g, s := NewWithT(t), stage.New(stage.RollingBack)
			s.PV().Spec.PersistentVolumeReclaimPolicy = policy
			for writes := crashAt; writes >= 0; {
				writes = s.Round(g, writes)
			}
			s.Finish(g)
			g.Expect(operation.Message(s.Op)).To(HavePrefix("rolled back on /mnt/1 on a"), "crash at %d", crashAt)
			g.Expect(s.PV().Annotations).To(HaveKeyWithValue(berth.AnnotationRollbacks, "monday"))
			g.Expect(s.Source().Release).To(And(HaveField("Action", action), HaveField("Cause", berth.CauseRolledBack)))
		}
	}
}

func TestARollbackThatCannotBeFilledLeavesTheClaimAlone(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.RollingBack)
	s.Until(g, berth.MoveCopying)
	l := s.Ledgers["a"]
	l.Spec.Reservations[2].Fill.Failure, l.Status.Volumes[2].Copy = "its source is gone", nil
	s.Finish(g)
	g.Expect(operation.Message(s.Op)).To(ContainSubstring("could not be filled from the snapshot: its source is gone"))
	g.Expect(s.Source().State).To(Equal(berth.Committed))
	g.Expect(s.PV().Annotations).NotTo(HaveKey(berth.AnnotationRollbacks))
}

func TestARollbackThatWaitsForABudgetHoldsNoTurnAndExpires(t *testing.T) {
	for _, phase := range []berth.MovePhase{"", berth.MoveCopying} {
		g, s := NewWithT(t), stage.New(stage.RollingBack)
		if phase != "" {
			s.Until(g, phase)
		}
		s.Denied = "the budget allows none"
		for range stage.Enough {
			s.Round(g, stage.Unlimited)
		}
		g.Expect(operation.Finished(s.Op)).To(BeFalse())
		for _, r := range s.Ledgers["a"].Spec.Reservations {
			g.Expect(r.Move).To(Or(BeNil(), HaveField("Waiting", s.Denied)))
		}
		// The manager was down meanwhile, and the budget has opened.
		s.Now, s.Denied = s.Now.Add(plan.DefaultTimeouts.Rollback), ""
		s.Finish(g)
		g.Expect(operation.Message(s.Op)).To(MatchRegexp("called off after waiting for 1h0m0s.*the budget allows none"))
		g.Expect(s.PV().Annotations).NotTo(HaveKey(berth.AnnotationRollbacks))
	}
}

func TestARollbackWaitsItsTurnBehindFourClones(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.RollingBack)
	clones := s.Ledgers["b"]
	for i := range 4 {
		clones.Spec.Reservations = append(clones.Spec.Reservations, berth.Reservation{
			ID: berth.VolumeID(fmt.Sprint("v-clone", i)), State: berth.Filling, Disk: "b1",
			Fill: &berth.Fill{From: berth.VolumePlace{Node: "a", Volume: "v-monday"}},
		})
	}
	for minute := range int64(30) {
		s.Round(g, stage.Unlimited)
		s.Now = s.Now.Add(time.Minute)
		for i := range s.Ledgers["b"].Status.Volumes {
			s.Ledgers["b"].Status.Volumes[i].Copy = &berth.CopyStatus{Steps: minute + 1}
		}
	}
	g.Expect(operation.Message(s.Op)).To(ContainSubstring("other copies are reading the snapshot"))
	s.Ledgers["b"].Spec.Reservations, s.Ledgers["b"].Status.Volumes = nil, nil
	s.Finish(g)
	g.Expect(operation.Message(s.Op)).To(HavePrefix("rolled back"))
}

func TestARollbackExpiresBehindACopyThatNeverEnds(t *testing.T) {
	g := NewWithT(t)
	s := stage.New(stage.RollingBack).Until(g, berth.MoveCopying)
	s.Denied = "the budget allows none"
	s.Round(g, stage.Unlimited)
	l := s.Ledgers["b"]
	from := &berth.Fill{From: s.Source().Move.From}
	l.Spec.Reservations = []berth.Reservation{{ID: "v-clone", State: berth.Filling, Disk: "b1", Fill: from}}
	s.Denied = ""
	for minute := range int64(70) {
		s.Round(g, stage.Unlimited)
		s.Now, s.Ledgers["b"].Status.Volumes[0].Copy = s.Now.Add(time.Minute), &berth.CopyStatus{Steps: minute + 1}
	}
	g.Expect(operation.Message(s.Op)).To(MatchRegexp("called off.*a clone or a snapshot of it is being made"))
}

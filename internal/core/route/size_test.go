package route_test

import (
	"testing"

	"berth.dev/berth/test/stage"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

// manyFolders makes the first volume of node a one that takes far more on ext4.
func manyFolders(s *stage.Scene) {
	s.Report("a").Footprint = berth.Footprint{BlockBytes: 60 * bytesize.Mi, PackedBytes: 12 * bytesize.Mi}
}

func TestATargetIsJudgedByWhatTheCopyTakesThere(t *testing.T) {
	for filesystem, wantMi := range map[string]int64{"ext4": 60, "xfs": 12} {
		g, s := NewWithT(t), stage.New(manyFolders)
		s.Ledgers["b"].Status.Disks[0].Labels = map[string]string{berth.LabelFilesystem: filesystem}
		g.Expect(s.Observed().Route(s.Op.Spec.Move)).To(HaveField("Legs", ConsistOf(HaveField("Bytes", wantMi*bytesize.Mi))))
	}
	g, s := NewWithT(t), stage.New(manyFolders)
	s.AddVolume("b", "neighbour", 50)
	g.Expect(s.Observed().Route(s.Op.Spec.Move)).Error().To(MatchError(ContainSubstring("a copy takes 60Mi there")))
}

func TestACopyOfASnapshotIsJudgedByTheSnapshotsFootprint(t *testing.T) {
	large := func(s *stage.Scene) {
		s.Ledgers["a"].Spec.Reservations[1].Snapshot.Footprint.BlockBytes = 30 * bytesize.Mi
	}
	g, s := NewWithT(t), stage.New(stage.RollingBack, manyFolders, large)
	g.Expect(s.Observed().Route(s.Op.Spec.Move)).To(HaveField("Legs", ConsistOf(HaveField("Bytes", 30*bytesize.Mi))))

	s = stage.New(stage.WithSnapshot, large)
	s.Drain()
	s.Drain()
	g.Expect(s.Ledgers["b"].Spec.Reservations).To(ConsistOf(HaveField("Bytes", 30*bytesize.Mi)))
}

func TestARollbackIsSizedByItsSnapshotAndNotByWhatItReplaces(t *testing.T) {
	for restoreMi, wantMi := range map[int64]int64{5: 10, 10: 10, 20: 20} {
		g, s := NewWithT(t), stage.New(stage.RollingBack)
		s.Ledgers["a"].Spec.Reservations[1].Snapshot.RestoreBytes = restoreMi * bytesize.Mi
		s.Report("a").UsedBytes, s.Report("a").OverSize = 30*bytesize.Mi, true
		s.Until(g, berth.MoveCopying)
		g.Expect(s.Source().Move.Bytes).To(Equal(wantMi*bytesize.Mi), "a snapshot that needs %dMi", restoreMi)
	}
}

package transfer

import (
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/test/sample"
)

func TestWhenAClaimIsNoSource(t *testing.T) {
	with := func(changes ...sample.VolumeChange) func(*cluster.Volume) {
		return func(v *cluster.Volume) {
			*v = sample.Bound(sample.Machine("a", 100, sample.Copier, sample.Volume("data", 10, changes...)), "data")
		}
	}
	for says, change := range map[string]func(*cluster.Volume){
		"does not exist":           func(v *cluster.Volume) { v.Claim = nil },
		"has no volume yet":        func(v *cluster.Volume) { v.Claim.Spec.VolumeName = "" },
		"is another provisioner's": func(v *cluster.Volume) { v.NodeName = "" },
		"is on no ledger":          func(v *cluster.Volume) { v.Reservation = nil },
		"not ready or is gone":     func(v *cluster.Volume) { v.Object = nil },
		"agent is not running":     func(v *cluster.Volume) { v.AgentDown = true },
		"has not been upgraded":    func(v *cluster.Volume) { v.Ledger.Status.Protocol = 0 },
		"has no --copier-address":  func(v *cluster.Volume) { v.Ledger.Status.Capabilities = nil },
		"is on a disk (a, /mnt/p)": func(v *cluster.Volume) { v.Disk("d-a").State = berth.DiskMissing },
		"is being moved":           func(v *cluster.Volume) { v.Reservation.Move = &berth.Move{} },
		"is being revoked":         func(v *cluster.Volume) { v.Reservation.Revoked = true },
		"is not complete yet":      with(sample.FillingFrom("b", "older")),
		"needs 11Mi":               func(v *cluster.Volume) { v.Reservation.Bytes += bytesize.Mi },
		"no longer on its disk":    with(func(_ *berth.Reservation, s *berth.VolumeStatus) { s.State = berth.VolumeLost }),
		"needs 21Mi": with(func(_ *berth.Reservation, s *berth.VolumeStatus) {
			s.OverSize, s.UsedBytes = true, 20*bytesize.Mi
		}),
	} {
		g := NewWithT(t)
		var v cluster.Volume
		with()(&v)
		g.Expect(FromClaim(sample.Claim("clone", 10), v).Fill().From).To(Equal(sample.Place("a", "data")))
		change(&v)
		source := FromClaim(sample.Claim("clone", 10), v)
		g.Expect(source.Fill()).To(BeNil(), says)
		g.Expect(source.Refusal.Message).To(ContainSubstring(says))
	}
}

func TestAClonePrefersItsSourcesDiskOnlyWithReflinks(t *testing.T) {
	for name, c := range map[string]struct {
		disk berth.DiskStatus
		near string
	}{
		"xfs":   {berth.DiskStatus{Enforcement: berth.EnforcementReport}, "d-a"},
		"ext4":  {berth.DiskStatus{Enforcement: berth.EnforcementReport}, ""},
		"btrfs": {berth.DiskStatus{Enforcement: berth.EnforcementEvict}, ""},
	} {
		m := sample.Machine("a", 100, sample.Copier, sample.Volume("data", 10))
		m.Disk("d-a").Labels, m.Disk("d-a").Enforcement = map[string]string{berth.LabelFilesystem: name}, c.disk.Enforcement
		NewWithT(t).Expect(FromClaim(sample.Claim("clone", 10), sample.Bound(m, "data")).Near()).To(Equal(c.near), name)
	}
}

func TestWhenASnapshotIsNoSource(t *testing.T) {
	failed := &snapshotv1.VolumeSnapshotError{Message: new(berth.PrefixFailed + "no room")}
	for _, c := range []struct {
		says   string
		taking bool
		change func(*Stored)
	}{
		{"no VolumeSnapshot CRDs", false, func(s *Stored) { *s = Stored{NoCRDs: true} }},
		{"does not exist", false, func(s *Stored) { s.Snapshot = nil }},
		{"no VolumeSnapshotContent of its own", true, func(s *Stored) { s.Content = nil }},
		{"no VolumeSnapshotContent of its own", false, func(s *Stored) { s.Content.Spec.VolumeSnapshotRef.Namespace = "x" }},
		{"no VolumeSnapshotContent of its own", false, func(s *Stored) { s.Snapshot.UID = "namesake" }},
		{"is of the driver zfs", false, func(s *Stored) { s.Content.Spec.Driver = "zfs" }},
		{"has not been taken yet", true, func(s *Stored) { s.Content.Status = nil }},
		{"could not be taken", false, func(s *Stored) {
			s.Content.Status.SnapshotHandle, s.Content.Status.Error = nil, failed
		}},
		{"is on no disk in sight", false, func(s *Stored) { s.Fleet = nil }},
		{"not ready or is gone", false, func(s *Stored) { s.Fleet[0].Object = nil }},
		{"needs 10.1Mi", false, func(s *Stored) { s.Fleet[0].Reservation("v-monday").Snapshot.RestoreBytes++ }},
	} {
		g := NewWithT(t)
		s := Stored{Fleet: sample.Fleet(sample.Machine("a", 100, sample.Copier,
			sample.Volume("monday", 1, sample.Held("monday"))))}
		s.Snapshot, s.Content = sample.Snapshot("monday")
		g.Expect(FromSnapshot(s, 10*bytesize.Mi)).To(Equal(cluster.Source{
			Place: sample.Place("a", "monday"), Consistency: berth.ConsistencyPerFile, Bytes: 10 * bytesize.Mi,
			Data: string(sample.VolumeID("monday")),
		}))
		c.change(&s)
		g.Expect(FromSnapshot(s, 10*bytesize.Mi).Refusal.Message).To(ContainSubstring(c.says))
		g.Expect(s.Taking()).To(Equal(c.taking), c.says)
	}
}

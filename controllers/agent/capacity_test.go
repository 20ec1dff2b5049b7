package agent

import (
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/disk"
)

// carved is a Path disk on a filesystem of 1000Mi.
func carved(maxBytes int64, headroom int32, lastOffer int64) *site {
	s := &site{fs: disk.Filesystem{Total: 1000 * mi}}
	s.status = berth.DiskStatus{Type: berth.DiskPath, TotalBytes: 1000 * mi, MaxBytes: maxBytes, HeadroomPercent: headroom}
	s.before = berth.DiskStatus{TotalBytes: 1000 * mi, CapacityBytes: lastOffer}
	return s
}

func TestOffer(t *testing.T) {
	for name, c := range map[string]struct {
		group            []*site
		others           int64
		exact            bool
		capacity, shared int64
	}{
		"all of it":                {[]*site{carved(0, 0, 0)}, 0, false, 1000, 1000},
		"less headroom and others": {[]*site{carved(0, 10, 0)}, 50, false, 850, 850},
		"capped":                   {[]*site{carved(300*mi, 0, 0)}, 50, false, 300, 300},
		"below its cap":            {[]*site{carved(300*mi, 0, 0)}, 800, false, 200, 200},
		"nothing":                  {[]*site{carved(0, 50, 0)}, 800, false, 0, 0},
		"a small drift":            {[]*site{carved(0, 0, 1000*mi)}, 9, false, 1000, 1000},
		"a small drift, exactly":   {[]*site{carved(0, 0, 1000*mi)}, 9, true, 991, 991},
		"a large drift":            {[]*site{carved(0, 0, 1000*mi)}, 10, false, 990, 990},
		"a neighbour's headroom":   {[]*site{carved(0, 0, 0), carved(0, 20, 0)}, 0, false, 800, 800},
		"two caps":                 {[]*site{carved(100*mi, 0, 0), carved(200*mi, 0, 0)}, 0, false, 100, 300},
	} {
		offer(c.group, c.others*mi, !c.exact)
		d := c.group[0].status
		NewWithT(t).Expect([]int64{d.CapacityBytes / mi, d.SharedBytes / mi}).To(Equal([]int64{c.capacity, c.shared}), name)
	}
}

func TestWholeDisk(t *testing.T) {
	for name, c := range map[string]struct {
		lastTotal, lastOffer, free int64
		occupied, earlierBtrfs     bool
		want                       int64
	}{
		"new":                      {free: 950, want: 950},
		"in use":                   {lastTotal: 1000, lastOffer: 950, free: 10, occupied: true, want: 950},
		"blocks still being freed": {lastTotal: 1000, lastOffer: 950, free: 500, want: 950},
		"grown":                    {lastTotal: 800, lastOffer: 750, free: 210, occupied: true, want: 950},
		"an earlier agent's btrfs": {lastTotal: 800, lastOffer: 750, free: 750, earlierBtrfs: true, want: 750},
	} {
		s := &site{fs: disk.Filesystem{Total: 1000 * mi, Free: c.free * mi}}
		s.status = berth.DiskStatus{Type: berth.DiskMount, State: berth.DiskHealthy, TotalBytes: 1000 * mi}
		s.before = berth.DiskStatus{Type: berth.DiskMount, TotalBytes: c.lastTotal * mi, CapacityBytes: c.lastOffer * mi}
		if c.occupied {
			s.found = map[string]disk.Volume{"v": {}}
		}
		if c.earlierBtrfs {
			s.fs.Type = "btrfs"
		}
		NewWithT(t).Expect(wholeDisk(s)/mi).To(Equal(c.want), name)
	}
}

func TestOthersUseRisesAtOnceAndFallsAfterAWindow(t *testing.T) {
	g, start := NewWithT(t), time.Unix(1000, 0)
	var mt meter
	for _, step := range []struct{ second, used, want int64 }{
		{0, 100, 0}, {1, 400, 300}, {2, 100, 300}, {windowPasses, 100, 300}, {windowPasses + 1, 100, 0},
	} {
		fs, now := disk.Filesystem{Total: 1000, Free: 1000 - step.used}, start.Add(time.Duration(step.second)*time.Second)
		g.Expect(mt.read(fs, 100, now, time.Second).others).To(Equal(step.want), "at second %d", step.second)
	}
}

func TestHealth(t *testing.T) {
	for name, c := range map[string]struct {
		fs    disk.Filesystem
		probe error
		want  berth.DiskState
	}{
		"sound":           {disk.Filesystem{Free: mi}, nil, berth.DiskHealthy},
		"room for root":   {disk.Filesystem{Free: mi - 1}, nil, berth.DiskFull},
		"no inodes":       {disk.Filesystem{Free: mi, Inodes: 99, FreeInodes: 7}, nil, berth.DiskFull},
		"over its quota":  {disk.Filesystem{Free: mi}, syscall.EDQUOT, berth.DiskFull},
		"read-only":       {disk.Filesystem{}, syscall.EROFS, berth.DiskReadOnly},
		"a failing write": {disk.Filesystem{Free: mi}, syscall.EIO, berth.DiskReadOnly},
	} {
		state, _ := health(c.fs, c.probe)
		NewWithT(t).Expect(state).To(Equal(c.want), name)
	}
}

func TestAFilesystemIsNotMeasuredWhileOneOfItsDisksIsHung(t *testing.T) {
	g, fine, other := NewWithT(t), carved(0, 0, 0), carved(0, 0, 0)
	fine.reachable, fine.fs.ID, other.status.Filesystem = true, "8:1", "8:1"
	other.volumes = make([]berth.VolumeStatus, 1)
	other.status.State = berth.DiskMissing
	g.Expect(measurable([]*site{fine, other})).To(HaveKey("8:1"))
	other.status.State = berth.DiskHung
	g.Expect(measurable([]*site{fine, other})).To(BeEmpty())
}

func TestAGrowthKeepsItsRefundUntilTheVolumeIsMeasured(t *testing.T) {
	s := &site{found: map[string]disk.Volume{"v": {}}}
	grown := berth.VolumeStatus{ID: "v", Bytes: 98}
	setUsage(&grown, berth.VolumeStatus{ID: "v", Bytes: 10, UsedBytes: 40, ExcessBytes: 30}, s, reading{})
	NewWithT(t).Expect([]int64{grown.Bytes, grown.ExcessBytes}).To(Equal([]int64{10, 30}))
}

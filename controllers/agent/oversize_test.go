package agent

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/disk"
)

func holding(bytes int64) *volumeUse { return &volumeUse{Usage: disk.Usage{Bytes: bytes}} }

func TestWhenAVolumeIsClosedForItsSize(t *testing.T) {
	var (
		within   = berth.VolumeStatus{State: berth.VolumeMade, Bytes: 10 * mi}
		closed   = berth.VolumeStatus{State: berth.VolumeHeld, Bytes: 10 * mi, UsedBytes: 20 * mi, OverSize: true}
		trimming = closed
		regrown  = closed
	)
	trimming.State, trimming.TrimLimitBytes, regrown.TrimLimitBytes = berth.VolumeMade, 21*mi, 21*mi
	for name, c := range map[string]struct {
		size   int64
		trim   bool
		last   berth.VolumeStatus
		use    *volumeUse
		closed bool
		limit  int64
	}{
		"full":                         {10 * mi, false, within, holding(10 * mi), false, 0},
		"a byte over":                  {10 * mi, false, within, holding(10*mi + 1), true, 0},
		"over in deleted files":        {10 * mi, false, within, &volumeUse{hidden: 11 * mi}, true, 0},
		"grown":                        {20 * mi, false, closed, holding(20 * mi), false, 0},
		"asked to trim":                {10 * mi, true, closed, holding(20 * mi), false, 21 * mi},
		"writes a little on the way":   {10 * mi, true, trimming, holding(21 * mi), false, 21 * mi},
		"grows while trimming":         {10 * mi, true, trimming, holding(21*mi + 1), true, 21 * mi},
		"stays closed after that":      {10 * mi, true, regrown, holding(30 * mi), true, 21 * mi},
		"trimmed":                      {10 * mi, true, trimming, holding(9 * mi), false, 0},
		"the request taken back":       {10 * mi, false, trimming, holding(15 * mi), true, 0},
		"unmeasured, within":           {10 * mi, false, within, nil, false, 0},
		"unmeasured, closed":           {10 * mi, false, closed, nil, true, 0},
		"unmeasured, grown too little": {15 * mi, false, closed, nil, true, 0},
		"unmeasured, grown":            {20 * mi, false, closed, nil, false, 0},
		"unmeasured, trimming":         {10 * mi, true, trimming, nil, false, 21 * mi},
		"unmeasured, asked to trim":    {10 * mi, true, closed, nil, true, 0},
	} {
		t.Run(name, func(t *testing.T) {
			closed, limit := closeIfOver(berth.Reservation{Bytes: c.size, Trim: c.trim}, c.last, c.use)
			NewWithT(t).Expect(closed).To(Equal(c.closed))
			NewWithT(t).Expect(limit).To(Equal(c.limit))
		})
	}
}

func TestHiddenUse(t *testing.T) {
	const noise = 10
	for name, c := range map[string]struct {
		scans [][2]int64
		want  int64
	}{
		"what was always there":        {[][2]int64{{500, 500}, {500, 500}, {500, 500}}, 0},
		"one scan":                     {[][2]int64{{5, 5}, {105, 105}}, 0},
		"two scans":                    {[][2]int64{{5, 5}, {105, 105}, {205, 205}}, 100},
		"freed":                        {[][2]int64{{5, 5}, {105, 105}, {105, 105}, {5, 5}}, 0},
		"noise":                        {[][2]int64{{5, 5}, {14, 14}, {14, 14}}, 0},
		"writes during the scans":      {[][2]int64{{5, 5}, {5, 105}, {5, 105}}, 0},
		"a reflink that came and went": {[][2]int64{{5, 5}, {-95, -95}, {5, 5}, {5, 5}}, 0},
	} {
		var h hiddenUse
		for _, scan := range c.scans {
			h = h.next(scan[0], scan[1], noise)
		}
		NewWithT(t).Expect(h.bytes).To(Equal(c.want), name)
	}
}

func TestHiddenUseThatOutlastsAClosedVolumesPodsIsForgotten(t *testing.T) {
	g, start := NewWithT(t), time.Unix(1000, 0)
	h, later := hiddenUse{known: true, rise: 9, bytes: 9}, start.Add(time.Minute)
	g.Expect(h.lapse(false, start, time.Minute).lapse(true, later, time.Minute).bytes).To(BeEquivalentTo(9))
	g.Expect(h.lapse(true, start, time.Minute).lapse(true, later, time.Minute)).To(BeZero())
}

func TestHiddenUseIsLookedForOnlyWhereItMustBeVolumes(t *testing.T) {
	for name, spoil := range map[string]func(*site){
		"Report":        func(s *site) { s.status.Enforcement = berth.EnforcementReport },
		"a Mount disk":  func(s *site) { s.status.Type = berth.DiskMount },
		"a bind mount":  func(s *site) { s.fs.Whole = false },
		"others' files": func(s *site) { s.stranger = "theirs" },
		"btrfs":         func(s *site) { s.fs.Type = "btrfs" },
	} {
		g, s := NewWithT(t), &site{fs: disk.Filesystem{Type: "ext4", Whole: true}}
		s.status.Enforcement = berth.EnforcementEvict
		g.Expect(exclusive([]*site{s})).To(BeTrue())
		g.Expect(exclusive([]*site{s, s})).To(BeFalse())
		spoil(s)
		g.Expect(exclusive([]*site{s})).To(BeFalse(), name)
	}
}

package agent

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/time/rate"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/disk"
)

const (
	// restFactor keeps scans of a filesystem to a fifth of the time.
	restFactor = 4
	// stalePasses is when a scan is repeated although the filesystem's total use has not moved.
	stalePasses = 60
	// windowPasses is how long a fall in capacity is remembered, so that churn causes few writes.
	windowPasses = 6
)

// meters tell, per filesystem, what Berth's volumes hold from what others do.
type meters struct {
	host  *disk.Host
	limit *rate.Limiter
	jobs  *jobs

	mu     sync.Mutex
	byID   map[string]*meter
	gauges []gauge
}

type meter struct {
	scan
	// Fields for the window: the highest `others` lately, and what resets it.
	peak   int64
	peakAt time.Time
	total  int64
}

// scan is one measurement of all volumes on a filesystem.
type scan struct {
	at     time.Time
	took   time.Duration
	used   int64
	others int64
	usage  map[berth.VolumeID]disk.Usage
}

// reading is what a pass knows of one filesystem.
type reading struct {
	others int64
	usage  map[berth.VolumeID]disk.Usage
}

func newMeters(host *disk.Host, perSecond int, j *jobs) *meters {
	return &meters{host: host, limit: disk.NewScanLimit(perSecond), jobs: j, byID: map[string]*meter{}}
}

// update starts the scans that are due, and returns a reading for each filesystem that has had one.
func (m *meters) update(ctx context.Context, sites []*site, interval time.Duration) map[string]reading {
	sharing := map[string][]site{}
	for _, s := range sites {
		if s.reachable {
			sharing[s.fs.ID] = append(sharing[s.fs.ID], *s)
		}
	}
	var started []<-chan struct{}
	m.mu.Lock()
	kept := map[string]*meter{}
	for id, group := range sharing {
		mt := m.byID[id]
		if mt == nil {
			mt = &meter{}
		}
		kept[id] = mt
		if promised(group) == 0 && len(group[0].found) == 0 {
			mt.scan = scan{at: time.Now(), used: group[0].fs.Used(), others: group[0].fs.Used()}
		} else if mt.due(group[0].fs, interval) {
			done, _ := m.jobs.ensure(ctx, "scan "+id, func(ctx context.Context) error { return m.scan(ctx, mt, group) })
			if mt.at.IsZero() {
				started = append(started, done)
			}
		}
	}
	m.byID = kept
	m.mu.Unlock()
	briefly(started...)

	m.mu.Lock()
	defer m.mu.Unlock()
	readings := map[string]reading{}
	for id, group := range sharing {
		if mt := m.byID[id]; !mt.at.IsZero() {
			readings[id] = mt.read(group[0].fs, promised(group), interval)
		}
	}
	m.gauges = gaugesOf(sites, readings)
	return readings
}

func promised(group []site) (bytes int64) {
	for _, s := range group {
		for _, v := range s.volumes {
			if _, exists := s.found[string(v.ID)]; exists {
				bytes += v.Bytes
			}
		}
	}
	return bytes
}

func (mt *meter) due(now disk.Filesystem, interval time.Duration) bool {
	age := time.Since(mt.at)
	return age >= max(interval*9/10, restFactor*mt.took) && (now.Used() != mt.used || age >= stalePasses*interval)
}

func (mt *meter) read(now disk.Filesystem, promised int64, interval time.Duration) reading {
	// However old the scan, use beyond all that was promised can only be others'.
	others := min(max(mt.others, now.Used()-promised), now.Used())
	if others+tolerance(now.Total) >= mt.peak && now.Total == mt.total {
		mt.peak, mt.peakAt = max(others, mt.peak), time.Now()
	} else if time.Since(mt.peakAt) >= windowPasses*interval || now.Total != mt.total {
		mt.peak, mt.peakAt, mt.total = others, time.Now(), now.Total
	}
	return reading{others: mt.peak, usage: mt.usage}
}

func (m *meters) scan(ctx context.Context, mt *meter, group []site) error {
	start, before := time.Now(), group[0].fs.Used()
	result := scan{usage: map[berth.VolumeID]disk.Usage{}}
	var own int64
	for _, s := range group {
		d, err := m.host.Reopen(s.status.Path, s.status.ID)
		if err != nil {
			return err
		}
		bytes, err := m.scanDisk(ctx, d, s, result.usage)
		d.Close()
		if err != nil {
			return err
		}
		own, result.used = own+bytes, d.FS.Used()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// Volumes change while they are scanned, which leaves a range. Within it nothing shows that
	// others' use has moved.
	low, high := min(before, result.used)-own, max(before, result.used)-own
	result.others = max(0, min(max(mt.others, low), high))
	if before != result.used {
		result.used = -1
	}
	result.at, result.took = time.Now(), time.Since(start)
	mt.scan = result
	return nil
}

// scanDisk returns what the disk's volumes hold within their sizes. The excess is as good as others'.
func (m *meters) scanDisk(ctx context.Context, d *disk.Disk, s site, into map[berth.VolumeID]disk.Usage) (own int64, err error) {
	for _, v := range s.volumes {
		vol, exists := s.found[string(v.ID)]
		if !exists {
			continue
		}
		// A Mount disk's one volume is all that its filesystem holds, so no walk is needed.
		usage := disk.Usage{Bytes: max(0, min(v.Bytes, v.Bytes-s.fs.Free)), Inodes: s.fs.Inodes - s.fs.FreeInodes}
		if s.status.Type != berth.DiskMount || len(s.found) > 1 {
			if usage, err = d.Measure(ctx, vol, m.limit); err != nil && !errors.Is(err, fs.ErrNotExist) && v.State != berth.VolumeErasing {
				return 0, err
			}
		}
		into[v.ID] = usage
		own += min(usage.Bytes, v.Bytes)
	}
	return own, d.Stat()
}

// over reports whether a volume holds more than its size, going by its last report until it is scanned.
func (m *meters) over(r berth.Reservation, last berth.VolumeStatus) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mt := range m.byID {
		if usage, scanned := mt.usage[r.ID]; scanned {
			return usage.Bytes > r.Bytes
		}
	}
	return last.OverSize
}

package agent

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

// tolerance is the drift in a filesystem's use that is not worth a write.
func tolerance(total int64) int64 { return total / 100 }

func wholeMebibytes(n int64) int64 { return max(0, n) / bytesize.Mi * bytesize.Mi }

// steady keeps the last figure while the new one is close to it and the disk is the same size.
func steady(s *site, last, now int64, sameRules bool) int64 {
	if sameRules && last > 0 && s.before.TotalBytes == s.status.TotalBytes && max(now-last, last-now) < tolerance(s.status.TotalBytes) {
		return last
	}
	return now
}

// offer sets the capacity of the disks on one filesystem. It reports false if one has none yet.
func offer(group []*site, r reading, measured, sameRules bool) bool {
	if !measured {
		known := true
		for _, s := range group {
			s.status.CapacityBytes, s.status.SharedBytes = s.before.CapacityBytes, s.before.SharedBytes
			known = known && s.before.ID != ""
		}
		return known
	}
	// The strictest headroom holds for the whole filesystem.
	var headroom, sum int64
	for _, s := range group {
		if s.rule != nil {
			headroom = max(headroom, s.fs.Total/100*int64(s.rule.HeadroomPercent))
		}
	}
	shared := wholeMebibytes(group[0].fs.Total - headroom - r.others)
	for _, s := range group {
		switch {
		case s.status.Type == berth.DiskMount:
			s.status.CapacityBytes = wholeDisk(s)
		case s.rule != nil && s.rule.MaxBytes > 0 && s.rule.MaxBytes <= shared:
			s.status.CapacityBytes = s.rule.MaxBytes
		default:
			s.status.CapacityBytes = steady(s, s.before.CapacityBytes, shared, sameRules)
		}
		sum += s.status.CapacityBytes
	}
	for _, s := range group {
		s.status.SharedBytes = sum
		if len(group) > 1 && shared < sum {
			s.status.SharedBytes = steady(group[0], group[0].before.SharedBytes, shared, sameRules)
		}
	}
	return true
}

// wholeDisk is a Mount disk's usable size. It is read while the disk is empty and then follows only
// the filesystem's size, because a tenant's metadata, or blocks still being freed, are nobody else's.
func wholeDisk(s *site) int64 {
	known := s.before.Type == berth.DiskMount && s.before.CapacityBytes > 0
	last := wholeMebibytes(s.before.CapacityBytes + s.status.TotalBytes - s.before.TotalBytes)
	switch free := wholeMebibytes(s.fs.Free); {
	case len(s.found) == 0 && s.status.State == berth.DiskHealthy && (!known || free > last+tolerance(s.fs.Total)):
		return free
	case known && s.status.TotalBytes == s.before.TotalBytes:
		return s.before.CapacityBytes
	case known:
		return last
	default:
		return min(promised([]site{*s}), s.fs.Total)
	}
}

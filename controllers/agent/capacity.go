package agent

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

// tolerance is the drift in a filesystem's use that is not worth a write.
func tolerance(total int64) int64 { return total / 100 }

func wholeMebibytes(n int64) int64 { return max(0, n) / bytesize.Mi * bytesize.Mi }

// steady keeps the last figure while the new one is close to it and the disk is the same size.
func steady(s *site, last, now int64, mayDrift bool) int64 {
	sameSize := s.before.TotalBytes == s.status.TotalBytes
	if mayDrift && last > 0 && sameSize && distance(now, last) < tolerance(s.status.TotalBytes) {
		return last
	}
	return now
}

// repeatOffer stands in for offer until a filesystem has been measured. It reports false if a disk
// has no earlier offer.
func repeatOffer(group []*site) bool {
	known := true
	for _, s := range group {
		s.status.CapacityBytes, s.status.SharedBytes = s.before.CapacityBytes, s.before.SharedBytes
		known = known && s.before.ID != ""
	}
	return known
}

// offer sets the capacity of the disks on one filesystem, of which others use so many bytes.
func offer(group []*site, others int64, mayDrift bool) {
	// The strictest headroom holds for the whole filesystem.
	var headroom, sum int64
	for _, s := range group {
		headroom = max(headroom, s.fs.Total/100*int64(s.status.HeadroomPercent))
	}
	shared := wholeMebibytes(group[0].fs.Total - headroom - others)
	for _, s := range group {
		switch {
		case s.status.Type == berth.DiskMount:
			s.status.CapacityBytes = wholeDisk(s)
		case s.status.MaxBytes > 0 && s.status.MaxBytes <= shared:
			s.status.CapacityBytes = s.status.MaxBytes
		default:
			s.status.CapacityBytes = steady(s, s.before.CapacityBytes, shared, mayDrift)
		}
		sum += s.status.CapacityBytes
	}
	for _, s := range group {
		s.status.SharedBytes = sum
		if len(group) > 1 && shared < sum {
			s.status.SharedBytes = steady(group[0], group[0].before.SharedBytes, shared, mayDrift)
		}
	}
}

// wholeDisk is a Mount disk's usable size. It is read while the disk is empty and then follows only
// the filesystem's size, because a tenant's metadata, or blocks still being freed, are nobody else's.
func wholeDisk(s *site) int64 {
	known := s.before.Type == berth.DiskMount && s.before.CapacityBytes > 0
	growth := s.status.TotalBytes - s.before.TotalBytes
	if s.fs.Type == "btrfs" && s.before.Enforcement == "" {
		// Agents that report no enforcement also give btrfs a smaller total, so the difference is no growth.
		growth = 0
	}
	last := wholeMebibytes(s.before.CapacityBytes + growth)
	vacant := len(s.found) == 0 && s.status.State == berth.DiskHealthy
	switch free := wholeMebibytes(s.fs.Free); {
	case vacant && (!known || free > last+tolerance(s.fs.Total)):
		return free
	case known && growth == 0:
		return s.before.CapacityBytes
	case known:
		return last
	default:
		return wholeMebibytes(min(promised(s), s.fs.Total))
	}
}

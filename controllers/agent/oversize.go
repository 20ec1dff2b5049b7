package agent

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

// trimSlack lets a pod that is there to delete files write a log or a journal on the way.
func trimSlack(size int64) int64 { return max(size/100, bytesize.Mi) }

// closeIfOver decides whether a volume that is held to its size is closed to pods. trimLimit is the most that it
// may hold and stay open, or 0 if it is not being trimmed. use is nil until the volume has been measured.
func closeIfOver(r berth.Reservation, last berth.VolumeStatus, use *volumeUse) (closed bool, trimLimit int64) {
	switch {
	case !overSize(r, last, use):
		return false, 0
	case !r.Trim:
		return true, 0
	case use == nil:
		// The agent has restarted. A trim that had opened the volume goes on, and a new one needs a measure first.
		return last.State == berth.VolumeHeld || last.TrimLimitBytes == 0, last.TrimLimitBytes
	case last.TrimLimitBytes == 0:
		// The trim begins, and the volume may hold little more than it does now.
		return false, use.total() + trimSlack(r.Bytes)
	default:
		return use.total() > last.TrimLimitBytes, last.TrimLimitBytes
	}
}

// overSize goes by the volume's measure, or by its last report while there is none.
func overSize(r berth.Reservation, last berth.VolumeStatus, use *volumeUse) bool {
	if use == nil {
		return stillOver(last, r.Bytes)
	}
	return use.total() > r.Bytes
}

// stillOver goes by a volume's last report, from which it may since have been grown.
func stillOver(last berth.VolumeStatus, size int64) bool {
	return last.OverSize && (size <= last.Bytes || size < last.UsedBytes)
}

package agent

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/node/disk"
)

const hungMessage = "does not answer in time; check the device, and whether its filesystem is frozen"

// errUnread marks a failure to read, as opposed to one to write.
var errUnread = errors.New("cannot be read")

func unread(err error) error { return fmt.Errorf("%w: %w", errUnread, err) }

func diagnose(err error) (berth.DiskState, string) {
	switch {
	case errors.Is(err, errUnread):
		return berth.DiskMissing, err.Error()
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return berth.DiskFull, "has no room for a write; free some space"
	case errors.Is(err, syscall.EROFS):
		return berth.DiskReadOnly, "is mounted read-only; check the kernel log, then remount it"
	default:
		return berth.DiskReadOnly, "fails writes: " + err.Error()
	}
}

func (v *visit) checkHealth() {
	// The target of a copy that has ended is erased on this report, and the copy may have ended because the disk died.
	targets := v.targets()
	ended := func(id berth.VolumeID) bool { return !slices.Contains(targets, id) }
	copyEnded := slices.ContainsFunc(v.memory.targets, ended)
	v.memory.targets = targets
	if copyEnded || time.Since(v.memory.probedAt) >= v.agent.Interval*9/10 {
		v.memory.probe, v.memory.probedAt = v.disk.Probe(), time.Now()
	}
	if v.quotas() {
		if err := v.disk.CanEnforce(); err != nil {
			v.status.Unenforceable = err.Error()
		}
	}
	if v.status.State == berth.DiskHealthy {
		v.status.State, v.status.Message = health(v.disk.FS, v.memory.probe)
	}
}

// targets lists the copies that are being made from the disk's volumes.
func (v *visit) targets() (ids []berth.VolumeID) {
	for _, r := range v.orders {
		for _, reader := range r.Readers {
			ids = append(ids, reader.To.Volume)
		}
	}
	return ids
}

// health judges a disk by its totals and a test write. The agent is root and may use blocks that
// pods may not, so its own write is not enough.
func health(fs disk.Filesystem, probe error) (berth.DiskState, string) {
	switch {
	case fs.Inodes > 0 && fs.FreeInodes < 8 && fs.Free >= bytesize.Mi:
		return berth.DiskFull, "has no free inodes; remove some files"
	case probe != nil:
		return diagnose(probe)
	case fs.Free < bytesize.Mi:
		return diagnose(syscall.ENOSPC)
	default:
		return berth.DiskHealthy, ""
	}
}

package agent

import (
	"context"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/node/disk"
)

// keepSnapshot holds a snapshot where no pod can start on it, and says once how much it holds.
func (v *visit) keepSnapshot(
	ctx context.Context, r berth.Reservation, vol *disk.Volume, status *berth.VolumeStatus,
) error {
	err := v.settle(r, vol, disk.Held)
	if last := v.last[r.ID]; last.NeedsBytes > 0 {
		status.NeedsBytes, status.Footprint = last.NeedsBytes, last.Footprint
	}
	if status.Footprint.BlockBytes > 0 || err != nil {
		return err
	}
	// The meters' last scan may be of the partial copy.
	whole, limit := *vol, v.agent.meters.limit
	m := v.measure(ctx, r.ID, func(ctx context.Context, d *disk.Disk) (disk.Usage, error) {
		return d.Measure(ctx, whole, limit, nil)
	})
	if m != nil && m.err == nil && m.Skipped == "" {
		// The extra mebibyte is for the folder, and for the extent maps of a copy that shares no block.
		status.NeedsBytes = bytesize.WholeMi(m.Bytes) + bytesize.Mi
		status.Footprint = berth.Footprint{
			BlockBytes:  bytesize.WholeMi(max(m.Footprint.BlockBytes, 1)),
			PackedBytes: bytesize.WholeMi(max(m.Footprint.PackedBytes, 1)),
		}
	}
	return nil
}

// measurement is the outcome of one walk over files that do not change.
type measurement struct {
	disk.Usage
	err error
}

// measure walks once for a volume, in the background. It returns nil until that has ended.
func (v *visit) measure(
	ctx context.Context, id berth.VolumeID, walk func(context.Context, *disk.Disk) (disk.Usage, error),
) *measurement {
	if m := v.measured(id); m != nil {
		return m
	}
	results := &v.memory.measured
	// A disk that cannot be opened is tried again, and reported by the pass itself.
	done, _ := v.background(ctx, "measure "+string(id), func(ctx context.Context, d *disk.Disk) error {
		usage, err := walk(ctx, d)
		if ctx.Err() == nil {
			results.Store(id, &measurement{usage, err})
		}
		return ctx.Err()
	})
	briefly(done)
	return v.measured(id)
}

func (v *visit) measured(id berth.VolumeID) *measurement {
	if m, known := v.memory.measured.Load(id); known {
		return m.(*measurement)
	}
	return nil
}

package agent

import (
	"math"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/node/copier"
	"berth.dev/berth/internal/node/disk"
)

// A copy leaves a hundredth of a shared filesystem free, within these bounds.
const (
	leastKeptFree, mostKeptFree     = 2 * bytesize.Mi, 256 * bytesize.Mi
	leastKeptInodes, mostKeptInodes = 32, 10_000
)

// spareOn is what a copy may still take of a filesystem. Others may have used the room that was reserved for
// it, and then it is the copy that must fail, and not the next write of a pod beside it.
func spareOn(fs disk.Filesystem) copier.Spare {
	spare := copier.Spare{Bytes: fs.Free - min(max(fs.Total/100, leastKeptFree), mostKeptFree), Inodes: math.MaxInt64}
	if fs.Inodes > 0 {
		spare.Inodes = fs.FreeInodes - min(max(fs.Inodes/100, leastKeptInodes), mostKeptInodes)
	}
	return spare
}

// watchSpare reads that anew at each call.
func watchSpare(d *disk.Disk) func() copier.Spare {
	return func() copier.Spare {
		// A disk that cannot be read has nothing to spare, and is reported by the agent's own pass.
		if d.Stat() != nil {
			return copier.Spare{}
		}
		return spareOn(d.FS)
	}
}

// setFootprint says what a copy of a volume takes. The volume's use must be set first.
func setFootprint(v *berth.VolumeStatus, last berth.VolumeStatus, r reading) {
	open := v.State == berth.VolumeMade || v.State == berth.VolumeHeld || v.State == berth.VolumeClosed
	// Nothing is copied from the others, and a snapshot that has been measured has its own figures.
	if !open || v.NeedsBytes > 0 {
		return
	}
	v.Footprint = last.Footprint
	if use, scanned := r.usage[v.ID]; scanned && !use.failed {
		v.Footprint = reportedFootprint(v, use.Footprint, last.Footprint)
	}
}

// reportedFootprint is what a volume's report says of the footprint that a scan has found, given its last word.
// It is zero where the report's other figures cover that, and otherwise changes in steps, as the use does.
func reportedFootprint(v *berth.VolumeStatus, found, last berth.Footprint) berth.Footprint {
	step := inventory.UsageStep(v.Bytes, false)
	covered := bytesize.WholeMi(v.UsedBytes + step)
	if !v.OverSize {
		covered = min(covered, v.Bytes)
	}
	figure := func(needs, said int64) int64 {
		ceiling := bytesize.WholeMi(needs + step)
		if needs <= v.Bytes {
			// A copy that fits the volume's size must not be given a larger one.
			ceiling = min(ceiling, v.Bytes)
		}
		switch {
		case needs <= covered:
			return 0
		case needs <= said && said <= ceiling:
			return said
		default:
			return min(bytesize.WholeMi(needs+step/2), ceiling)
		}
	}
	return berth.Footprint{
		BlockBytes: figure(found.BlockBytes, last.BlockBytes), PackedBytes: figure(found.PackedBytes, last.PackedBytes),
	}
}

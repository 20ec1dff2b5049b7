package agent

import (
	"slices"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/node/disk"
)

// A file that is deleted and still open holds space that no scan finds, and an unprivileged agent
// cannot see who has it open. But on a filesystem that holds nothing except volumes, a rise in the
// space that no file accounts for is theirs. It is never counted as a volume's own when capacity is
// worked out, so a wrong guess cannot overcommit.

const (
	hiddenMessage = "its disk has files that are deleted and still open, and Berth cannot tell whose; " +
		"find them with lsof +L1 on the node, or use enforcement: Quota"
	// xfsInodeBytes is what XFS takes from the free space for each inode.
	xfsInodeBytes = 512
	// folderBytes covers a volume's own folders and record.
	folderBytes = 16 * bytesize.Ki
)

// hiddenUse follows the space of a filesystem that no file accounts for.
type hiddenUse struct {
	// baseline is that space when it was first seen. It is valid only if known.
	baseline int64
	known    bool
	// rise is by how much the last scan was above the baseline, and bytes by how much the last two were.
	// One scan is not enough, since the blocks of a deleted file take a moment to be freed.
	rise, bytes int64
	// closedAt is since when the rise has kept a volume closed.
	closedAt time.Time
}

// next takes in a scan that puts the unaccounted space between low and high.
func (h hiddenUse) next(low, high, noise int64) hiddenUse {
	if !h.known {
		return hiddenUse{baseline: max(high, 0), known: true}
	}
	rise := low - h.baseline
	if rise < noise {
		rise = 0
	}
	h.rise, h.bytes = rise, min(rise, h.rise)
	return h
}

// lapse forgets a rise that has outlasted the pods of the volume that was closed for it, and so is not theirs.
func (h hiddenUse) lapse(closed bool, now time.Time, after time.Duration) hiddenUse {
	switch {
	case !closed || h.bytes == 0:
		h.closedAt = time.Time{}
	case h.closedAt.IsZero():
		h.closedAt = now
	case now.Sub(h.closedAt) >= after:
		return hiddenUse{}
	}
	return h
}

// exclusive reports whether a filesystem holds only the volumes of one disk under Evict, and counts
// its blocks plainly enough for the rest to mean something.
func exclusive(group []*site) bool {
	s := group[0]
	return len(group) == 1 && s.enforces(berth.EnforcementEvict) && s.fs.Whole && s.stranger == "" &&
		(s.fs.Type == "ext4" || s.fs.Type == "xfs")
}

// overhead is the space that a filesystem's inodes take, where that grows with their number.
func overhead(fs disk.Filesystem) int64 {
	if fs.Type == "xfs" {
		return (fs.Inodes - fs.FreeInodes) * xfsInodeBytes
	}
	return 0
}

func hiddenNoise(s *site) int64 {
	return max(tolerance(s.fs.Total), bytesize.Mi) + folderBytes*int64(len(s.volumes))
}

// attribute gives hidden bytes to the only volume that a pod could be using. Among several it stops
// none, since any might be innocent, and marks those that the bytes would put over their size.
func attribute(hidden int64, volumes []berth.VolumeStatus, usage map[berth.VolumeID]volumeUse) {
	suspects := slices.DeleteFunc(slices.Clone(volumes), func(v berth.VolumeStatus) bool {
		_, exists := usage[v.ID]
		return !exists || v.State == berth.VolumeTrashed
	})
	for _, v := range suspects {
		use := usage[v.ID]
		if len(suspects) == 1 {
			use.hidden = hidden
		} else if use.Bytes <= v.Bytes && use.Bytes+hidden > v.Bytes && use.unmeasured == "" {
			use.unmeasured = hiddenMessage
		}
		usage[v.ID] = use
	}
}

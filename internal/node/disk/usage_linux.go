package disk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/volumes"
)

// Usage is what a volume holds.
type Usage struct {
	Bytes, Inodes int64
	// Inline is the part of Bytes that lies in the filesystem's metadata, and takes none of its free space.
	Inline int64
	// Speculative is the part of Bytes that XFS may have allocated ahead of growing files. It takes that back by itself.
	Speculative int64
	// Footprint is what a copy of it takes.
	Footprint berth.Footprint
	// Skipped describes the first entry that could not be measured, if any. The figures leave such entries out.
	Skipped string
}

// scanBatch is how many entries are looked at per wait on the limiter.
const scanBatch = 256

// XFS allocates at least so many bytes beyond the end of a file that grows, and at most so many times its size.
const (
	xfsLeastAhead = 64 << 10
	xfsMostAhead  = 2
)

// NewScanLimit bounds Measure to so many entries a second.
func NewScanLimit(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), 4*scanBatch)
}

// Measure counts allocated blocks, so a sparse file counts for what it holds, and counts a file
// with several links once. The volume's own folder and record are not its user's, and are left out.
// shared, unless it is nil, is told of the blocks that files share.
func (d *Disk) Measure(ctx context.Context, v Volume, limit *rate.Limiter, shared *Sharing) (Usage, error) {
	return d.measure(ctx, v.contentDir(), limit, shared, visitor{})
}

// MeasureIdle is Measure for a volume that nothing should write to any more. It fails if something can.
func (d *Disk) MeasureIdle(ctx context.Context, v Volume, limit *rate.Limiter) (Usage, error) {
	return d.measure(ctx, v.contentDir(), limit, nil, visitor{entry: refuseWriter})
}

// measure shows the entries and mounts to another visitor first, as far as that has functions for them.
func (d *Disk) measure(
	ctx context.Context, dir string, limit *rate.Limiter, shared *Sharing, first visitor,
) (Usage, error) {
	var usage Usage
	var tally volumes.Tally
	tally.Enter()
	linked := map[uint64]struct{}{}
	seen := 0
	count := func(parent int, name string, st *unix.Statx_t) error {
		if first.entry != nil {
			if err := first.entry(parent, name, st); err != nil {
				return err
			}
		}
		if seen++; seen%scanBatch == 0 {
			if err := limit.WaitN(ctx, scanBatch); err != nil {
				return err
			}
		}
		tally.Name(name)
		if st.Nlink > 1 && !isDir(st) {
			if _, counted := linked[st.Ino]; counted {
				return nil
			}
			linked[st.Ino] = struct{}{}
		}
		bytes := shared.measure(parent, name, st)
		usage.Bytes += bytes
		usage.Inodes++
		if size := int64(st.Size); d.FS.Type == "xfs" && bytes-size >= xfsLeastAhead {
			usage.Speculative += min(bytes-size, xfsMostAhead*size)
		}
		d.tallyInode(&tally, parent, name, st, bytes)
		if d.FS.Type == "btrfs" && st.Size <= btrfsInline && bytes <= btrfsSector {
			usage.Inline += bytes
		}
		return nil
	}
	skip := func(name string, err error) {
		if usage.Skipped == "" {
			usage.Skipped = fmt.Sprintf("%q: %v", name, err)
		}
	}
	counter := visitor{entry: count, mount: first.mount, unreadable: skip, leave: func(int, string) error {
		tally.Leave()
		return nil
	}}
	err := d.step("measure", func() error { return d.walk(ctx, dir, counter) })
	if err != nil {
		// A part of the sum would pass for a volume that has shrunk.
		return Usage{}, err
	}
	usage.Footprint = tally.Total()
	return usage, nil
}

// compressing are the filesystems on which a file's blocks are counted as they are after compression.
// btrfs counts them as they were before.
var compressing = []string{"zfs", "f2fs"}

const (
	// likelyRatio is the most that compression is taken to save on a file that is in use.
	likelyRatio = 16
	// inUse is for how long after a write a file may have data that is not on its disk.
	inUse = time.Minute
)

// tallyInode counts what a copy of an inode takes. allocated is what that takes here.
func (d *Disk) tallyInode(t *volumes.Tally, parent int, name string, st *unix.Statx_t, allocated int64) {
	switch size := int64(st.Size); st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		t.Enter()
	case unix.S_IFLNK:
		t.Link(size)
	case unix.S_IFREG:
		if allocated < size && slices.Contains(compressing, d.FS.Type) {
			allocated = max(allocated, uncompressed(parent, name, st))
		}
		// What is allocated beyond its end is not copied.
		t.File(min(allocated, size))
	}
}

// uncompressed is a file's length without its holes. Where those are not known, it is the whole length.
func uncompressed(parent int, name string, st *unix.Statx_t) (data int64) {
	size := int64(st.Size)
	// Asked for the holes of a file that was just written, ZFS syncs its whole pool first.
	if time.Since(time.Unix(st.Ctime.Sec, 0)) < inUse && size/likelyRatio <= int64(st.Blocks)*512 {
		return size
	}
	fd, err := unix.Openat(parent, name, readFlags, 0)
	if err != nil {
		return size
	}
	defer func() { _ = unix.Close(fd) }()
	for end := int64(0); end < size; {
		start, err := unix.Seek(fd, end, unix.SEEK_DATA)
		if err == nil {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil || end <= start {
			return size
		}
		data += end - start
	}
	return data
}

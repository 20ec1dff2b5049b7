package disk

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/core/volumes"
)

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

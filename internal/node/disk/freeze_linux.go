package disk

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A write to a frozen filesystem sleeps where not even SIGKILL reaches it, and the process cannot end
// until the thaw. Linux has no call that says whether a filesystem is frozen, but a write to a named
// pipe shows it: that sets the pipe's modification time unless the filesystem is frozen, and never waits.

const (
	freezePipe = folder + "/freeze-probe"
	thawPoll   = 50 * time.Millisecond
	// Before Linux 6.13, file times move only at the kernel's tick.
	shortestTick, longestTick = time.Millisecond, 10 * time.Millisecond
)

// freezable lists the filesystems that are known to keep a pipe's times in that way.
var freezable = []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}

// awaitThaw waits as a write would, but lets the process end.
func (d *Disk) awaitThaw() {
	for d.frozen() {
		time.Sleep(thawPoll)
	}
}

// frozen reports false whenever it cannot tell.
func (d *Disk) frozen() bool {
	if d.ID == "" {
		return false
	}
	d.pipeOnce.Do(func() { d.pipe = d.openPipe() })
	if d.pipe == nil {
		return false
	}
	start := time.Now()
	before, after, err := pulse(d.pipe)
	if err != nil {
		return false
	}
	if !after.Equal(before) {
		if after.Sub(before).Abs() < shortestTick/2 {
			d.fineTimes.Store(true)
		}
		return false
	}
	resolution := 2 * longestTick
	if after.Nanosecond() == 0 {
		// ext4 with small inodes keeps whole seconds.
		resolution += time.Second
	}
	if !d.fineTimes.Load() && start.Before(after.Add(resolution)) {
		return false
	}
	// Times stand still on a read-only filesystem too, where a write fails at once.
	var st unix.Statfs_t
	return unix.Fstatfs(int(d.pipe.Fd()), &st) == nil && st.Flags&unix.ST_RDONLY == 0
}

// pulse passes a byte through the pipe, and returns its modification time before and after.
func pulse(pipe *os.File) (before, after time.Time, err error) {
	var first, second unix.Stat_t
	fd, message := int(pipe.Fd()), []byte{0}
	err = unix.Fstat(fd, &first)
	if err == nil {
		_, err = unix.Write(fd, message)
	}
	if err == nil {
		// Another handle on the disk may have taken the byte.
		_, _ = unix.Read(fd, message)
		err = unix.Fstat(fd, &second)
	}
	return time.Unix(first.Mtim.Unix()), time.Unix(second.Mtim.Unix()), err
}

// openPipe makes the pipe if need be. It returns nil where there can be none.
func (d *Disk) openPipe() (pipe *os.File) {
	_ = d.within(".", func(top *os.File) error {
		var fs unix.Statfs_t
		dir := int(top.Fd())
		if err := unix.Fstatfs(dir, &fs); err != nil || !slices.Contains(freezable, uint32(fs.Type)) {
			return err
		}
		st, err := lstat(dir, freezePipe)
		if errors.Is(err, unix.ENOENT) {
			st.Mode, err = unix.S_IFIFO, unix.Mkfifoat(dir, freezePipe, 0o600)
		}
		if err != nil || st.Mode&unix.S_IFMT != unix.S_IFIFO {
			return err
		}
		fd, err := unix.Openat(dir, freezePipe, unix.O_RDWR|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			// A descriptor that is wrapped while non-blocking stays so through Fd.
			pipe = os.NewFile(uintptr(fd), freezePipe)
		}
		return err
	})
	return pipe
}

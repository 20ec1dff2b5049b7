package copier

import (
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"
)

// leastShadowed is the size from which comparing extents is worth a reflink.
const leastShadowed = 8 << 20

// shadows keeps a reflink of each large file as it was last sent. A block that is written gets a new
// place on the disk, so the next pass finds what has changed without reading. A shadow only saves work:
// where one cannot be made or found, checksums decide.
type shadows struct {
	// dir is -1 if there are to be none.
	dir int
	// room is how much more data they may keep alive.
	room int64
}

func shadowName(id uint64) string { return strconv.FormatUint(id, 16) }

// cast makes a file's shadow and opens it. The ID is 0 if there is none.
func (s *shadows) cast(file int, st *unix.Statx_t) (id uint64, fd int) {
	if s.dir < 0 || st.Size < leastShadowed || int64(st.Blocks)*512 > s.room {
		return 0, -1
	}
	id = rand.Uint64() | 1
	fd, err := unix.Openat(s.dir, shadowName(id), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0, -1
	}
	if err := unix.IoctlFileClone(fd, file); err != nil {
		drop(fd)
		_ = unix.Unlinkat(s.dir, shadowName(id), 0)
		return 0, -1
	}
	if made, err := stat(fd, ""); err == nil {
		s.room -= int64(made.Blocks) * 512
	}
	return id, fd
}

// take opens a shadow and removes its name, so that it goes when it is closed. It returns -1 if there is none.
func (s *shadows) take(id uint64) int {
	if s.dir < 0 || id == 0 {
		return -1
	}
	fd, err := unix.Openat(s.dir, shadowName(id), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	if st, err := stat(fd, ""); err == nil && unix.Unlinkat(s.dir, shadowName(id), 0) == nil {
		s.room += int64(st.Blocks) * 512
	}
	return fd
}

func (s *shadows) discard(id uint64) {
	if fd := s.take(id); fd >= 0 {
		drop(fd)
	}
}

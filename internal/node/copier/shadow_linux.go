package copier

import (
	"math"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/fiemap"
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

// extents reads where a file's data lies, from its start to its end.
type extents struct {
	fd      int
	batch   fiemap.Batch
	pending []fiemap.Extent
	ended   bool
}

// hole and unknown stand for places that are not on the disk.
const (
	hole    = -1
	unknown = -2
)

// at says where an offset's data lies, and up to which offset the data goes on from there.
func (e *extents) at(offset int64) (place, until int64, err error) {
	for len(e.pending) > 0 && e.pending[0].Logical+e.pending[0].Length <= offset {
		e.pending = e.pending[1:]
	}
	if len(e.pending) == 0 && !e.ended {
		var more bool
		if e.pending, more, err = e.batch.Read(e.fd, offset); err != nil {
			return 0, 0, err
		}
		e.ended = !more
	}
	if len(e.pending) == 0 {
		return hole, math.MaxInt64, nil
	}
	switch next := e.pending[0]; {
	case offset < next.Logical:
		return hole, next.Logical, nil
	case next.Flags&^(fiemap.Last|fiemap.Shared) != 0:
		return unknown, next.Logical + next.Length, nil
	default:
		return next.Physical + offset - next.Logical, next.Logical + next.Length, nil
	}
}

// differences gives visit the parts of a file that do not lie where they do in an earlier reflink of it.
// Nobody writes to either. The parts are whole blocks, in order, and cover all from the shorter one's end.
func differences(earlier, file int, shared int64, visit func(span) error) error {
	a, b := &extents{fd: earlier}, &extents{fd: file}
	shared -= shared % blockSize
	for offset := int64(0); offset < shared; {
		placeA, untilA, err := a.at(offset)
		if err != nil {
			return err
		}
		placeB, untilB, err := b.at(offset)
		if err != nil {
			return err
		}
		until := min(untilA, untilB, shared)
		if placeA != placeB || placeA == unknown {
			until += (blockSize - until%blockSize) % blockSize
			if err := visit(span{offset - offset%blockSize, until}); err != nil {
				return err
			}
		}
		offset = until
	}
	return visit(span{shared, maxSize})
}

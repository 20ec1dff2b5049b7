package transfer

import (
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's interface to a file's extents, from linux/fiemap.h.
const (
	ioctlFiemap  = 0xc020660b
	extentLast   = 0x1
	extentShared = 0x2000
	extentBatch  = 512
)

// extent is struct fiemap_extent.
type extent struct {
	logical, physical, length int64
	_                         [2]uint64
	flags                     uint32
	_                         [3]uint32
}

// fiemap is struct fiemap, with room for its answer.
type fiemap struct {
	start, length int64
	_             uint32
	mapped, count uint32
	_             uint32
	extents       [extentBatch]extent
}

// extents reads where a file's data lies, from its start to its end.
type extents struct {
	fd      int
	request fiemap
	pending []extent
	ended   bool
}

// hole and unknown stand for places that are not on the disk.
const (
	hole    = -1
	unknown = -2
)

// at says where an offset's data lies, and up to which offset the data goes on from there.
func (e *extents) at(offset int64) (place, until int64, err error) {
	for len(e.pending) > 0 && e.pending[0].logical+e.pending[0].length <= offset {
		e.pending = e.pending[1:]
	}
	if len(e.pending) == 0 && !e.ended {
		e.request = fiemap{start: offset, length: math.MaxInt64 - offset, count: extentBatch}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), ioctlFiemap, uintptr(unsafe.Pointer(&e.request)))
		if errno != 0 {
			return 0, 0, os.NewSyscallError("fiemap", errno)
		}
		e.pending, e.ended = e.request.extents[:e.request.mapped], e.request.mapped < extentBatch
	}
	if len(e.pending) == 0 {
		return hole, math.MaxInt64, nil
	}
	switch next := e.pending[0]; {
	case offset < next.logical:
		return hole, next.logical, nil
	case next.flags&^(extentLast|extentShared) != 0:
		return unknown, next.logical + next.length, nil
	default:
		return next.physical + offset - next.logical, next.logical + next.length, nil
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

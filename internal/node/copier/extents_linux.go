package copier

import (
	"math"

	"berth.dev/berth/internal/node/fiemap"
)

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

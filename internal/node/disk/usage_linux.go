package disk

import (
	"context"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// Usage is what a volume holds.
type Usage struct{ Bytes, Inodes int64 }

// scanBatch is how many entries are looked at per wait on the limiter.
const scanBatch = 256

// NewScanLimit bounds Measure to so many entries a second.
func NewScanLimit(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), 4*scanBatch)
}

// Measure counts allocated blocks, so a sparse file counts for what it holds, and counts a file
// with several links once. The volume's own folder and record are not its user's, and are left out.
func (d *Disk) Measure(ctx context.Context, v Volume, limit *rate.Limiter) (Usage, error) {
	var usage Usage
	linked := map[uint64]struct{}{}
	seen, dir := 0, v.contentDir()
	err := d.step("measure", func() error {
		return d.walk(ctx, dir, visitor{entry: func(_ int, _ string, st *unix.Statx_t) error {
			if seen++; seen%scanBatch == 0 {
				if err := limit.WaitN(ctx, scanBatch); err != nil {
					return err
				}
			}
			if st.Nlink > 1 && !isDir(st) {
				if _, counted := linked[st.Ino]; counted {
					return nil
				}
				linked[st.Ino] = struct{}{}
			}
			usage.Bytes += int64(st.Blocks) * 512
			usage.Inodes++
			return nil
		}})
	})
	if err != nil {
		// A part of the sum would pass for a volume that has shrunk.
		return Usage{}, err
	}
	return usage, nil
}

package disk

import (
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/volumes"
)

func TestACompressedFileCountsForItsDataWithoutItsHoles(t *testing.T) {
	const mi = bytesize.Mi
	f := newFixture(t)
	path := f.dir + "/table"
	f.write(path, int(4*mi))
	f.Expect(os.Truncate(path, 12*mi)).To(Succeed())
	for name, c := range map[string]struct {
		filesystem      string
		allocated, want int64
		age             time.Duration
	}{
		"at rest":                 {"zfs", mi, 4 * mi, time.Hour},
		"in use, and not synced":  {"zfs", mi, 12 * mi, 0},
		"in use, and very sparse": {"zfs", mi / 2, 4 * mi, 0},
		"with parity":             {"zfs", 6 * mi, 6 * mi, time.Hour},
		"allocated ahead":         {"xfs", 16 * mi, 12 * mi, 0},
		"only sparse":             {"xfs", 4 * mi, 4 * mi, 0},
	} {
		// The file is real, and its blocks are as the filesystem would report them.
		st, err := lstat(unix.AT_FDCWD, path)
		f.Expect(err).NotTo(HaveOccurred())
		st.Blocks, st.Ctime.Sec, f.FS.Type = uint64(c.allocated/512), time.Now().Add(-c.age).Unix(), c.filesystem
		var tally volumes.Tally
		f.tallyInode(&tally, unix.AT_FDCWD, path, &st, c.allocated)
		f.Expect(tally.Total()).To(Equal(berth.Footprint{BlockBytes: c.want, PackedBytes: c.want}), name)
	}
}

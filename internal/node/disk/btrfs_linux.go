package disk

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// ioctlBtrfsInfo is BTRFS_IOC_FS_INFO, which needs no privilege.
	ioctlBtrfsInfo = 0x8400941f
	// btrfsInline is the size up to which btrfs by default keeps a file in its metadata.
	btrfsInline = 2048
	// btrfsSector is the most that such a file counts for. More was allocated beyond its end.
	btrfsSector = 64 << 10
)

// btrfsInfo is struct btrfs_ioctl_fs_info_args.
type btrfsInfo struct {
	_    [2]uint64
	uuid [16]byte
	_    [992]byte
}

// correctBtrfs mends two things that statfs says of btrfs. Its used blocks include metadata and its
// available blocks do not, so their sum moves with every file. And data counts as used only once it is
// written back, though its files count it at once.
func correctBtrfs(f *Filesystem, dir *os.File, st *unix.Statfs_t) {
	f.Total = int64(st.Blocks) * st.Frsize
	f.Free = max(0, f.Free-btrfsUnwritten(dir))
}

// btrfsUnwritten is the space set aside for data that awaits write-back, or 0 where sysfs does not say.
func btrfsUnwritten(dir *os.File) int64 {
	var info btrfsInfo
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), ioctlBtrfsInfo, uintptr(unsafe.Pointer(&info))); errno != 0 {
		return 0
	}
	id := info.uuid[:]
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	text, _ := os.ReadFile("/sys/fs/btrfs/" + uuid + "/allocation/data/bytes_may_use")
	bytes, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return bytes
}

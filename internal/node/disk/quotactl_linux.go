package disk

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's interface to project quotas, from linux/quota.h, dqblk_xfs.h and fs.h.
const (
	cmdGetQuota    = 0x800007
	cmdSetQuota    = 0x800008
	cmdGetState    = 'X'<<8 + 8
	typeProject    = 2
	validLimits    = 1
	stateEnforced  = 1 << 5
	quotaBlock     = 1024
	ioctlGetAttr   = 0x801c581f
	ioctlSetAttr   = 0x401c5820
	inheritProject = 0x200
)

// quota is struct if_dqblk.
type quota struct {
	hardBlocks uint64
	_          [4]uint64
	inodes     uint64
	_          [2]uint64
	valid      uint32
}

// quotaState is struct fs_quota_statv.
type quotaState struct {
	version uint8
	_       uint8
	flags   uint16
	_       [156]byte
}

// attributes is struct fsxattr.
type attributes struct {
	flags   uint32
	_       [2]uint32
	project uint32
	_       [3]uint32
}

// quotactl names the filesystem by descriptor, so the agent needs no block device.
func quotactl[T quota | quotaState](f *os.File, cmd uintptr, project uint32, arg *T) error {
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD,
		f.Fd(), cmd<<8|typeProject, uintptr(project), uintptr(unsafe.Pointer(arg)), 0, 0)
	if errno != 0 {
		return os.NewSyscallError("quotactl", errno)
	}
	return nil
}

func projectsEnforced(f *os.File) (bool, error) {
	state := quotaState{version: 1}
	err := quotactl(f, cmdGetState, 0, &state)
	return state.flags&stateEnforced != 0, err
}

func getQuota(f *os.File, project uint32) (q quota, err error) {
	// XFS answers ENOENT for a project that has never been used.
	if err = quotactl(f, cmdGetQuota, project, &q); errors.Is(err, unix.ENOENT) {
		return quota{}, nil
	}
	return q, err
}

func setLimit(f *os.File, project uint32, bytes int64) error {
	blocks := uint64(bytes+quotaBlock-1) / quotaBlock
	return quotactl(f, cmdSetQuota, project, &quota{hardBlocks: blocks, valid: validLimits})
}

func ioctl(fd int, request uintptr, a *attributes) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(a))); errno != 0 {
		return os.NewSyscallError("ioctl", errno)
	}
	return nil
}

func getProject(fd int) (uint32, error) {
	var a attributes
	err := ioctl(fd, ioctlGetAttr, &a)
	return a.project, err
}

func setProject(fd int, project uint32, inherit bool) error {
	var a attributes
	if err := ioctl(fd, ioctlGetAttr, &a); err != nil {
		return err
	}
	a.project = project
	if inherit {
		a.flags |= inheritProject
	}
	return ioctl(fd, ioctlSetAttr, &a)
}

package disk

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// protecting are the flags that chattr calls i and a. Either keeps even root from removing a file, or anything
// in a directory.
const protecting = 0x10 | 0x20

var errProtected = errors.New("it is immutable or append-only, and the agent cannot lift that without the " +
	"capability LINUX_IMMUTABLE; run chattr -R -i -a on the volume's folder")

func protected(st *unix.Statx_t) bool {
	return st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0
}

// unprotected lifts an entry's protecting flags, if it has any, and then does something to it. A file that
// still has a name afterwards gets them back, since that name may lie outside the volume.
func unprotected(parent int, name string, st *unix.Statx_t, do func() error) error {
	if regular := st.Mode&unix.S_IFMT == unix.S_IFREG; !protected(st) || (!regular && !isDir(st)) {
		return do()
	}
	fd, err := unix.Openat(parent, name, readFlags, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	defer func() { _ = unix.Close(fd) }()
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags&^protecting))
	}
	if errors.Is(err, unix.EPERM) {
		return errProtected
	} else if err != nil {
		return fmt.Errorf("lifting its flags: %w", err)
	}
	if err = do(); !isDir(st) && st.Nlink > 1 {
		err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags)))
	}
	return err
}

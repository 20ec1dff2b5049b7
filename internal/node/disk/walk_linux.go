package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrMounted stops an erase that meets something mounted inside the volume.
var ErrMounted = errors.New("something is mounted inside the volume; unmount it")

// openLevels is how many ancestors keep a descriptor. Deeper ones are reached again through "..",
// so a tree of any depth needs few descriptors and no long path.
const openLevels = 24

// visitor is told of each entry below a directory, by its parent's descriptor and its name.
type visitor struct {
	// entry sees everything but mount points, a directory before its contents.
	entry func(parent int, name string, st *unix.Statx_t) error
	// leave, if set, sees a directory after its contents.
	leave func(parent int, name string) error
	// mount, if set, sees mount points. They are never entered.
	mount func(name string) error
	// unreadable, if set, is told of an entry that cannot be looked at or into, and the walk goes on.
	unreadable func(name string, err error)
}

type level struct {
	fd      int
	name    string
	ino     uint64
	offset  int64
	pending []string
}

// readFlags follow no link, and do not wait on a pipe.
const readFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC

func lstat(dir int, name string) (st unix.Statx_t, err error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_EMPTY_PATH
	err = unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &st)
	return st, os.NewSyscallError("statx", err)
}

func isDir(st *unix.Statx_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFDIR }

// sameMount prefers the mount ID, which also tells a bind mount from the filesystem it came from.
func sameMount(a, b *unix.Statx_t) bool {
	if a.Mask&b.Mask&unix.STATX_MNT_ID != 0 {
		return a.Mnt_id == b.Mnt_id
	}
	return a.Dev_major == b.Dev_major && a.Dev_minor == b.Dev_minor
}

type walker struct {
	visitor
	top    unix.Statx_t
	stack  []level
	buffer []byte
}

// walk visits the tree below dir. It follows no symbolic link and crosses no mount.
func (d *Disk) walk(ctx context.Context, dir string, v visitor) error {
	w := walker{visitor: v, buffer: make([]byte, 8<<10)}
	defer w.close()
	err := d.within(".", func(f *os.File) (err error) {
		w.top, err = lstat(int(f.Fd()), "")
		return err
	})
	if err == nil {
		err = d.within(dir, func(f *os.File) error { return w.descend(int(f.Fd()), ".") })
	}
	for err == nil && len(w.stack) > 0 {
		if err = ctx.Err(); err == nil {
			err = w.next()
		}
	}
	return err
}

func (w *walker) close() {
	for _, l := range w.stack {
		if l.fd >= 0 {
			_ = unix.Close(l.fd)
		}
	}
}

func (w *walker) next() error {
	l := &w.stack[len(w.stack)-1]
	if len(l.pending) == 0 {
		n, err := unix.Getdents(l.fd, w.buffer)
		if err = w.excuse(l.name, os.NewSyscallError("getdents", err)); ignoreAbsent(err) != nil {
			return err
		}
		if n <= 0 {
			return w.ascend()
		}
		_, _, l.pending = unix.ParseDirent(w.buffer[:n], -1, nil)
		return nil
	}
	name := l.pending[0]
	l.pending = l.pending[1:]
	st, err := lstat(l.fd, name)
	switch {
	case err != nil:
		err = w.excuse(name, err)
	case !sameMount(&st, &w.top) && w.mount != nil:
		err = w.mount(name)
	case sameMount(&st, &w.top):
		if err = w.entry(l.fd, name, &st); err == nil && isDir(&st) {
			err = w.excuse(name, w.descend(l.fd, name))
		}
	}
	if vanished(err) {
		return nil
	}
	return err
}

// vanished recognises a file that a running pod has removed, or replaced, while it was walked.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// excuse hands an entry's error to a visitor that can do without the entry.
func (w *walker) excuse(name string, err error) error {
	if err == nil || vanished(err) || w.unreadable == nil {
		return err
	}
	w.unreadable(name, err)
	return nil
}

func (w *walker) open(parent int, name string) (level, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return level{}, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	st, err := lstat(fd, "")
	if err == nil && !sameMount(&st, &w.top) {
		err = ErrMounted
	}
	if err != nil {
		return level{}, errors.Join(err, unix.Close(fd))
	}
	return level{fd: fd, name: name, ino: st.Ino}, nil
}

func (w *walker) descend(parent int, name string) error {
	child, err := w.open(parent, name)
	if err != nil {
		return err
	}
	if w.stack = append(w.stack, child); len(w.stack) > openLevels+1 {
		above := &w.stack[len(w.stack)-2]
		above.offset, err = unix.Seek(above.fd, 0, io.SeekCurrent)
		err = errors.Join(err, unix.Close(above.fd))
		above.fd = -1
	}
	return err
}

func (w *walker) ascend() error {
	child := w.stack[len(w.stack)-1]
	defer func() { _ = unix.Close(child.fd) }()
	if w.stack = w.stack[:len(w.stack)-1]; len(w.stack) == 0 {
		return nil
	}
	above := &w.stack[len(w.stack)-1]
	if above.fd < 0 {
		again, err := w.open(child.fd, "..")
		if err != nil {
			return err
		}
		above.fd = again.fd
		if again.ino != above.ino {
			return fmt.Errorf("directory %q moved while it was walked", child.name)
		}
		if _, err := unix.Seek(above.fd, above.offset, io.SeekStart); err != nil {
			return os.NewSyscallError("lseek", err)
		}
	}
	if w.leave == nil {
		return nil
	}
	return w.leave(above.fd, child.name)
}

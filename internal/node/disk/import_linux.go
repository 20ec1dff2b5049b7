package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// top is the directory of an import that takes all that a disk holds.
const top = "."

// Inspect measures a directory that is to be imported, or says why it cannot be. It changes nothing.
func (d *Disk) Inspect(ctx context.Context, dir string, limit *rate.Limiter) (Usage, error) {
	if err := d.checkPlain(dir); err != nil {
		return Usage{}, err
	}
	own, err := d.root.Lstat(folder)
	if err != nil {
		return Usage{}, err
	}
	check := func(parent int, name string, st *unix.Statx_t) error {
		if name == folder && st.Ino != own.Sys().(*syscall.Stat_t).Ino {
			return errors.New("it has a " + folder + " folder within it, so it holds a disk")
		}
		return refuseWriter(parent, name, st)
	}
	mounted := func(name string) error { return fmt.Errorf("something is mounted at %q within it", name) }
	return d.measure(ctx, dir, limit, nil, visitor{entry: check, mount: mounted})
}

// checkPlain fails unless a directory is reached with no link, and lies outside every Berth folder.
func (d *Disk) checkPlain(dir string) error {
	if !fs.ValidPath(dir) || slices.Contains(strings.Split(dir, "/"), folder) {
		return errors.New("it is not a directory that can be imported")
	}
	for part := dir; part != top; part = path.Dir(part) {
		switch info, err := d.root.Lstat(part); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			return errors.New("there is no such directory")
		case err != nil:
			return err
		case info.Mode()&fs.ModeSymlink != 0:
			return fmt.Errorf("it %w", ErrSymlink)
		case !info.IsDir():
			return errors.New("it is not a directory")
		}
	}
	return d.within(top, func(disk *os.File) error {
		return d.within(dir, func(inner *os.File) error {
			a, errA := lstat(int(disk.Fd()), "")
			b, errB := lstat(int(inner.Fd()), "")
			if err := errors.Join(errA, errB); err != nil || sameMount(&a, &b) {
				return err
			}
			return errors.New("it is on another mount than the disk, so it cannot be renamed into that")
		})
	})
}

func refuseWriter(parent int, name string, st *unix.Statx_t) error {
	if st.Mode&unix.S_IFMT == unix.S_IFREG && openForWriting(parent, name) {
		return fmt.Errorf("it is in use: %q is open for writing", name)
	}
	return nil
}

// openForWriting asks for a read lease, which the kernel gives only if the file has no writer.
func openForWriting(parent int, name string) bool {
	fd, err := unix.Openat(parent, name, readFlags, 0)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EAGAIN)
}

// Import makes a volume of a directory, by one rename. A whole disk takes one for each entry at its top,
// and FinishImport sees those through after a crash.
func (d *Disk) Import(id string, record Record, dir string) (Volume, error) {
	if err := d.checkPlain(dir); err != nil {
		return Volume{}, err
	}
	record.Gathering = dir == top
	v, err := d.makeFolder(id, record)
	if err != nil {
		return v, err
	}
	if record.Gathering {
		return v, d.gather(&v)
	}
	if err := d.rename(dir, path.Join(v.dir(), string(Live))); err != nil {
		return v, err
	}
	v.Content = Live
	_ = d.root.Remove(path.Join(v.dir(), string(fresh))) // It is empty, and nothing looks for it.
	return v, d.syncParent(dir)
}

// FinishImport goes on with the import of a whole disk. One that has renamed nothing, or has put all of it
// back, waits for its order.
func (d *Disk) FinishImport(v *Volume) error {
	if empty, err := d.Empty(*v); err != nil {
		return err
	} else if !empty {
		return d.gather(v)
	}
	if v.Content == Held {
		if err := d.rename(v.contentDir(), path.Join(v.dir(), string(fresh))); err != nil {
			return err
		}
		v.Content = None
	}
	record := v.Record
	record.Gathering = false
	return d.SetRecord(v, record)
}

// gather renames the disk's files into a folder that counts as data from the first of them on. If one
// cannot be renamed, the others are put back.
func (d *Disk) gather(v *Volume) error {
	if v.Content == None {
		if err := d.rename(path.Join(v.dir(), string(fresh)), path.Join(v.dir(), string(Held))); err != nil {
			return err
		}
		v.Content = Held
	}
	if err := d.renameAll(top, v.contentDir()); err != nil {
		return errors.Join(err, d.renameAll(v.contentDir(), top))
	}
	info, err := d.root.Lstat(top)
	if err != nil {
		return err
	}
	err = d.change("chmod", func() error {
		owner := info.Sys().(*syscall.Stat_t)
		return errors.Join(d.root.Lchown(v.contentDir(), int(owner.Uid), int(owner.Gid)),
			d.root.Chmod(v.contentDir(), info.Mode()))
	})
	if err != nil {
		return err
	}
	record := v.Record
	record.Gathering = false
	if err := d.SetRecord(v, record); err != nil {
		return err
	}
	return d.SetContent(v, Live)
}

// renameAll moves a directory's entries into another, but for the disk's own. It replaces nothing.
func (d *Disk) renameAll(from, to string) error {
	names, err := d.list(from, 0)
	if err != nil {
		return err
	}
	return d.within(from, func(source *os.File) error {
		return d.within(to, func(target *os.File) error {
			for _, name := range names {
				if name == folder || name == lostAndFound {
					continue
				}
				err := d.change("rename", func() error {
					return unix.Renameat2(int(source.Fd()), name, int(target.Fd()), name, unix.RENAME_NOREPLACE)
				})
				if err != nil {
					return fmt.Errorf("renaming %q: %w", name, err)
				}
			}
			return errors.Join(target.Sync(), source.Sync())
		})
	})
}

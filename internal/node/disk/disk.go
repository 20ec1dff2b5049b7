package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"berth.dev/berth/internal/core/volumes"
)

const (
	folder       = volumes.Folder
	identityFile = folder + "/identity.json"
	probeFile    = folder + "/probe"
	volumesDir   = volumes.Dir
	trashDir     = folder + "/trash"
	lostAndFound = "lost+found"
)

// Disk is an open directory that is, or could become, a disk. All work goes through the one
// handle whose identity was read, so an unmount cannot send it to the bare mount point.
type Disk struct {
	// Path is its path on the node.
	Path string
	// ID is empty until the disk has an identity.
	ID string
	FS Filesystem
	// Progress, if set, is called after each step.
	Progress func()

	host *Host
	root *os.Root
}

type identity struct {
	Version int    `json:"version"`
	DiskID  string `json:"diskID"`
}

// Open reads a directory's filesystem and identity, and writes nothing.
func (h *Host) Open(path string) (*Disk, error) {
	if err := h.System.Permit("open", path); err != nil {
		return nil, err
	}
	local := filepath.Join(h.Root, path)
	if resolved, err := filepath.EvalSymlinks(local); err != nil {
		return nil, err
	} else if resolved != local {
		return nil, ErrSymlink
	}
	// The trailing dot makes a plain file ENOTDIR, and keeps a FIFO from blocking the open.
	root, err := os.OpenRoot(local + "/.")
	if err != nil {
		return nil, err
	}
	d := &Disk{Path: path, host: h, root: root}
	if err = d.Stat(); err == nil {
		err = d.readIdentity()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Reopen opens a disk that must still have the given ID.
func (h *Host) Reopen(path, id string) (*Disk, error) {
	d, err := h.Open(path)
	if err == nil && d.ID != id {
		d.Close()
		return nil, ErrOtherDisk
	}
	return d, err
}

// Close gives the handle back. It is read-only, so an error says nothing.
func (d *Disk) Close() { _ = d.root.Close() }

// Stat reads the filesystem's totals again.
func (d *Disk) Stat() error {
	return d.within(".", func(dir *os.File) (err error) {
		d.FS, err = d.host.System.Filesystem(dir, d.Path)
		return err
	})
}

func (d *Disk) readIdentity() error {
	info, err := d.root.Lstat(folder)
	if err != nil {
		return ignoreAbsent(err)
	}
	if !info.IsDir() {
		return fmt.Errorf("%w: %s is not a directory", ErrUnreadable, folder)
	}
	var id identity
	switch err := readFile(d, identityFile, &id); {
	case errors.Is(err, fs.ErrNotExist):
		// A new identity would disown whatever the folder holds.
		if volumes, err := d.Volumes(); err != nil || len(volumes) == 0 {
			return err
		}
		return fmt.Errorf("%w: it holds volumes and %s is gone", ErrUnreadable, identityFile)
	case err != nil:
		return err
	case id.Version != formatVersion || id.DiskID == "":
		return fmt.Errorf("%w: %s has format %d and disk ID %q", ErrUnreadable, identityFile, id.Version, id.DiskID)
	}
	d.ID = id.DiskID
	return nil
}

// Adopt gives a disk its folder and a random identity.
func (d *Disk) Adopt() error {
	id := identity{Version: formatVersion, DiskID: "d-" + strings.ToLower(rand.Text()[:16])}
	for _, dir := range []string{folder, volumesDir, trashDir} {
		if err := d.mkdir(dir); err != nil {
			return err
		}
	}
	if err := writeFile(d, identityFile, id); err != nil {
		return err
	}
	d.ID = id.DiskID
	return nil
}

// Stranger names an entry at the top of the disk that is not Berth's, or is empty if there is none.
func (d *Disk) Stranger() (string, error) {
	names, err := d.list(".", 3)
	for _, name := range names {
		if name != folder && name != lostAndFound {
			return name, nil
		}
	}
	return "", err
}

// Probe tests the disk with a real write.
func (d *Disk) Probe() error {
	return d.step("probe", func() error { return d.put(probeFile, []byte("berth\n")) })
}

// step is the one gate for what reads or changes a disk.
func (d *Disk) step(name string, do func() error) error {
	if err := d.host.System.Permit(name, d.Path); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if d.Progress != nil {
		defer d.Progress()
	}
	return do()
}

func (d *Disk) within(dir string, do func(*os.File) error) error {
	f, err := d.root.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(do(f), f.Close())
}

// list returns up to n names, or all if n is 0.
func (d *Disk) list(dir string, n int) (names []string, err error) {
	err = d.step("list", func() error {
		return d.within(dir, func(f *os.File) (err error) {
			if names, err = f.Readdirnames(n); errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
	})
	return names, err
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

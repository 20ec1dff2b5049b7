package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
)

// formatVersion is in every file that Berth writes on a disk.
const formatVersion = 1

type document interface{ identity | Record | Terms }

// draftSuffix marks a file that is being written.
const draftSuffix = ".new"

func readFile[T document](d *Disk, name string, into *T) error {
	return d.step("read", func() error {
		data, err := d.root.ReadFile(name)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(data, into); err != nil {
			return fmt.Errorf("%w: %s: %w", ErrUnreadable, name, err)
		}
		return nil
	})
}

// writeFile replaces a file so that a crash leaves either the old one or the whole new one.
func writeFile[T document](d *Disk, name string, content T) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	draft := name + draftSuffix
	if err := d.change("write", func() error { return d.put(draft, append(data, '\n')) }); err != nil {
		return err
	}
	return d.rename(draft, name)
}

func (d *Disk) put(name string, data []byte) error {
	// Something else under a scratch file's name would fail every write. A directory goes only if empty.
	if info, err := d.root.Lstat(name); err == nil && !info.Mode().IsRegular() {
		if err := d.root.Remove(name); err != nil {
			return err
		}
	}
	f, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func (d *Disk) mkdir(name string) error {
	return d.change("mkdir", func() error {
		if err := d.root.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		return d.syncParent(name)
	})
}

func (d *Disk) rename(from, to string) error {
	return d.change("rename", func() error {
		if err := d.root.Rename(from, to); err != nil {
			return err
		}
		return d.syncParent(to)
	})
}

func (d *Disk) syncParent(name string) error { return d.within(path.Dir(name), (*os.File).Sync) }

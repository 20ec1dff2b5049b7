package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

type identity struct {
	Version int    `json:"version"`
	DiskID  string `json:"diskID"`
}

// readIdentity leaves the ID empty for a disk that may be given a new one.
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
		return d.checkVacant("is gone")
	case errors.Is(err, ErrUnreadable):
		return d.checkVacant("is damaged")
	case err != nil:
		return err
	case id.Version == formatVersion && id.DiskID != "":
		d.ID = id.DiskID
		return nil
	case id.Version <= formatVersion && id.DiskID == "":
		return d.checkVacant("names no disk")
	default:
		return fmt.Errorf("%w: %s has format %d and disk ID %q", ErrUnreadable, identityFile, id.Version, id.DiskID)
	}
}

// checkVacant fails unless the folder holds nothing that a new identity would disown. What this
// version does not know may be a later one's data.
func (d *Disk) checkVacant(fault string) error {
	volumes, err := d.Volumes()
	if err != nil {
		return err
	}
	if len(volumes) > 0 {
		return fmt.Errorf("%w: it holds volumes and %s %s", ErrUnreadable, identityFile, fault)
	}
	names, err := d.list(folder, 0)
	slices.Sort(names)
	own := []string{identityFile, termsFile, probeFile, freezePipe, volumesDir, trashDir}
	for _, name := range names {
		if !slices.Contains(own, path.Join(folder, strings.TrimSuffix(name, draftSuffix))) {
			return fmt.Errorf("%w: it holds %q and %s %s", ErrUnreadable, name, identityFile, fault)
		}
	}
	return err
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

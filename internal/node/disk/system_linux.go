package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// NewHost returns the real node. The Home folder, if listed, counts as the root filesystem even
// where /var has a partition of its own.
func NewHost(root, home string, folders []string) *Host {
	h := &Host{Root: filepath.Clean(root), Folders: folders}
	h.System = &kernel{host: h, home: home}
	return h
}

type kernel struct {
	host *Host
	home string
}

func (k *kernel) Permit(string, string) error { return nil }

func (k *kernel) MountPoints() ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	var paths []string
	for _, m := range mounts {
		if path := filepath.Join("/", strings.TrimPrefix(m.Mountpoint, k.host.Root)); k.host.Sees(path) {
			paths = append(paths, path)
		}
	}
	return paths, err
}

func (k *kernel) Filesystem(dir *os.File, path string) (Filesystem, error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(dir.Fd()), &st); err != nil {
		return Filesystem{}, os.NewSyscallError("statfs", err)
	}
	id, err := mountID(dir)
	if err != nil {
		return Filesystem{}, err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return Filesystem{}, err
	}
	for _, m := range mounts {
		if m.ID != id {
			continue
		}
		found := Filesystem{
			ID:         device(m),
			Type:       m.FSType,
			Total:      int64(st.Blocks-st.Bfree+st.Bavail) * st.Frsize,
			Free:       int64(st.Bavail) * st.Frsize,
			Inodes:     int64(st.Files),
			FreeInodes: int64(st.Ffree),
			MountPoint: m.Mountpoint == filepath.Join(k.host.Root, path),
			OnRoot:     k.onRoot(device(m), mounts),
			Rotational: rotational(device(m)),
			InMemory:   strings.HasPrefix(m.Source, "/dev/zram") || strings.HasPrefix(m.Source, "/dev/ram"),
			Kubelet:    holdsPodFiles(device(m), mounts),
		}
		found.Whole = found.MountPoint && m.Root == "/"
		found.Bare = !found.MountPoint && k.amongMountPoints(path, m, mounts)
		if found.Type == "btrfs" {
			correctBtrfs(&found, dir, &st)
		}
		return found, nil
	}
	return Filesystem{}, fmt.Errorf("was unmounted: %w", os.ErrNotExist)
}

// device is taken from the mount table because btrfs gives each subvolume an st_dev of its own.
func device(m *mountinfo.Info) string { return fmt.Sprintf("%d:%d", m.Major, m.Minor) }

// podFiles are bind-mounted into every container, the agent's too, from the kubelet's directory or the
// container runtime's. They show where those are with no view of the node's /.
var podFiles = []string{"/etc/hosts", "/etc/hostname", "/dev/termination-log"}

func holdsPodFiles(dev string, mounts []*mountinfo.Info) bool {
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		return slices.Contains(podFiles, m.Mountpoint) && device(m) == dev
	})
}

// onRoot needs no view of the node's /: a host folder is on the root filesystem when its path
// within its filesystem ends in its path on the node.
func (k *kernel) onRoot(dev string, mounts []*mountinfo.Info) bool {
	for _, folder := range k.host.Folders {
		local := filepath.Join(k.host.Root, folder)
		var top *mountinfo.Info
		for _, m := range mounts {
			inside := local == m.Mountpoint || strings.HasPrefix(local, strings.TrimSuffix(m.Mountpoint, "/")+"/")
			if inside && (top == nil || len(m.Mountpoint) >= len(top.Mountpoint)) {
				top = m
			}
		}
		if top == nil || device(top) != dev {
			continue
		}
		inFilesystem := filepath.Join(top.Root, strings.TrimPrefix(local, top.Mountpoint))
		if folder == k.home || strings.HasSuffix(inFilesystem, folder) {
			return true
		}
	}
	return false
}

func mountID(f *os.File) (int, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", f.Fd()))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(info)) {
		if id, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return strconv.Atoi(strings.TrimSpace(id))
		}
	}
	return 0, errors.New("the kernel reports no mount ID")
}

func rotational(dev string) bool {
	// A partition has no queue of its own, so its parent's is read too.
	for _, queue := range []string{"/queue/rotational", "/../queue/rotational"} {
		if flag, err := os.ReadFile("/sys/dev/block/" + dev + queue); err == nil {
			return strings.TrimSpace(string(flag)) == "1"
		}
	}
	return false
}

// amongMountPoints reports whether a directory of some mount lies where disks are mounted: on the filesystem of
// a host folder itself, or beside another filesystem's mount point. An unmounted disk leaves such a directory
// behind. A directory on a disk goes away with its disk.
func (k *kernel) amongMountPoints(path string, own *mountinfo.Info, mounts []*mountinfo.Info) bool {
	holdsFolder := slices.ContainsFunc(k.host.Folders, func(folder string) bool {
		local := filepath.Join(k.host.Root, folder)
		return strings.HasPrefix(local+"/", strings.TrimSuffix(own.Mountpoint, "/")+"/")
	})
	parent := filepath.Dir(filepath.Join(k.host.Root, path))
	return holdsFolder || slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
		return filepath.Dir(m.Mountpoint) == parent && device(m) != device(own)
	})
}

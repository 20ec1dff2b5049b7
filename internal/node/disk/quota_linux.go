package disk

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Berth's project IDs lie far above the kubelet's, which count up from 1,048,577.
const (
	firstProject = 1 << 30
	projectSpan  = 1 << 29
)

func ours(project uint32) bool { return project >= firstProject && project < firstProject+projectSpan }

// allocating makes finding a free project and taking it one step.
var allocating sync.Mutex

// CanEnforce says why the filesystem cannot enforce project quotas, or returns nil.
func (d *Disk) CanEnforce() error {
	if d.FS.Type != "xfs" && d.FS.Type != "ext4" {
		return fmt.Errorf("%s has no project quotas; use XFS or ext4", d.FS.Type)
	}
	return d.within(".", func(f *os.File) error {
		enforced, err := projectsEnforced(f)
		if err == nil && enforced {
			_, err = getQuota(f, firstProject)
		}
		return quotaAdvice(enforced, err)
	})
}

// quotaAdvice words what the kernel said. A runtime's seccomp profile refuses every quota call to a container
// without SYS_ADMIN, with either of two errors, and then nothing is known of the mount.
func quotaAdvice(enforced bool, err error) error {
	const (
		allow = "install the chart with agent.quota=true"
		mount = "mount the filesystem with prjquota (ext4 also needs tune2fs -O project,quota) on Linux 5.14 or later"
	)
	switch {
	case enforced && err == nil:
		return nil
	case enforced:
		return fmt.Errorf("the agent may not set quotas (%w); %s", err, allow)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("the agent cannot ask for quotas; %s, and %s", allow, mount)
	default:
		return errors.New("project quotas are not enforced here; " + mount)
	}
}

// SetQuota gives a volume a hard limit. The project ID lives on the volume's inodes and the limit
// in the filesystem, so both survive a reboot. Files that are older than the quota are brought under it.
func (d *Disk) SetQuota(ctx context.Context, v Volume, bytes int64) error {
	return d.change("quota", func() error {
		return d.within(v.dir(), func(top *os.File) error {
			// The folder, which no pod can touch, gets the ID last and so vouches for the tree.
			project, err := getProject(int(top.Fd()))
			if err != nil {
				return err
			}
			if !ours(project) {
				if project, err = d.enrol(ctx, v); err != nil {
					return err
				}
				if err := setProject(int(top.Fd()), project, false); err != nil {
					return err
				}
			}
			return errors.Join(setLimit(top, project, bytes), top.Sync())
		})
	})
}

// LiftQuota removes a volume's limit, if it has one.
func (d *Disk) LiftQuota(v Volume) error {
	return d.within(v.dir(), func(top *os.File) error {
		if project, err := getProject(int(top.Fd())); err == nil && ours(project) {
			d.awaitThaw()
			return setLimit(top, project, 0)
		}
		return nil
	})
}

// enrol puts a volume's files in a project of their own.
func (d *Disk) enrol(ctx context.Context, v Volume) (project uint32, err error) {
	err = d.within(v.contentDir(), func(data *os.File) error {
		allocating.Lock()
		defer allocating.Unlock()
		// A project with an inode in it is taken, so tagging the directory claims the ID.
		for n := crc32.ChecksumIEEE([]byte(v.ID)); ; n++ {
			project = firstProject + n%projectSpan
			q, err := getQuota(data, project)
			if err != nil {
				return err
			}
			if q.inodes == 0 && q.hardBlocks == 0 {
				return setProject(int(data.Fd()), project, true)
			}
		}
	})
	if err != nil {
		return 0, err
	}
	return project, d.walk(ctx, v.contentDir(), visitor{entry: func(parent int, name string, st *unix.Statx_t) error {
		if !isDir(st) && st.Mode&unix.S_IFMT != unix.S_IFREG {
			return nil
		}
		d.awaitThaw()
		fd, err := unix.Openat(parent, name, readFlags, 0)
		if err != nil {
			return err
		}
		return errors.Join(setProject(fd, project, isDir(st)), unix.Close(fd))
	}})
}

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Disk is a loop-backed filesystem, mounted at /mnt/<Name>.
type Disk struct {
	Name, Filesystem string
	MiB              int64
}

// disks are what each node has at boot, besides its root filesystem.
var disks = []Disk{{"data1", "ext4", 1024}, {"data2", "xfs", 512}, {"nvme1", "xfs", 512}, {"nvme2", "ext4", 256}}

var rootDisk = Disk{"root", "ext4", 4096}

func (n *Node) file(disk string) string { return n.path("disks", disk+".img") }

func (n *Node) formatAll(ctx context.Context) error {
	err := n.Format(ctx, rootDisk)
	for _, d := range disks {
		err = errors.Join(err, n.Format(ctx, d))
	}
	return err
}

// Format makes a blank disk, in place of any unmounted one of that name.
func (n *Node) Format(ctx context.Context, d Disk) error {
	file := n.file(d.Name)
	if err := errors.Join(os.RemoveAll(file), os.WriteFile(file, nil, 0o600), os.Truncate(file, d.MiB<<20)); err != nil {
		return err
	}
	args := []string{"-q", file}
	if d.Filesystem == "ext4" {
		args = append(args, "-b", "4096", "-E", "lazy_journal_init=1")
	}
	_, err := run(ctx, "mkfs."+d.Filesystem, args...)
	return err
}

func (n *Node) mountScript(disk, at string) string {
	return fmt.Sprintf("mkdir -p %[2]s; mount -o loop %[1]s %[2]s", n.file(disk), at)
}

// Mount mounts a disk at a path on the node.
func (n *Node) Mount(ctx context.Context, disk, at string) error {
	_, err := n.Run(ctx, n.mountScript(disk, at))
	return err
}

// Unmount unmounts a path, waiting out the moments in which the agent has it open.
func (n *Node) Unmount(ctx context.Context, at string) (err error) {
	return errors.Join(until(ctx, 30*time.Second, at+" to be free", func() bool {
		_, err = n.Run(ctx, "umount "+at)
		return err == nil
	}), err)
}

// GrowXFS enlarges a mounted XFS disk.
func (n *Node) GrowXFS(ctx context.Context, disk string, mib int64) error {
	if err := os.Truncate(n.file(disk), mib<<20); err != nil {
		return err
	}
	_, err := n.Run(ctx, fmt.Sprintf("losetup -c %s; xfs_growfs /mnt/%s", strings.Join(attached(n.file(disk)), " "), disk))
	return err
}

// attached lists the loop devices whose files' paths begin so.
func attached(prefix string) (devices []string) {
	entries, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, entry := range entries {
		if file, _ := os.ReadFile(entry); strings.Contains(string(file), prefix) {
			devices = append(devices, "/dev/"+strings.Split(entry, "/")[3])
		}
	}
	return devices
}

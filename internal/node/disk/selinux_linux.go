package disk

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// label gives a directory the host's SELinuxLabel, if there is one.
func (d *Disk) label(dir string) error {
	label := d.host.SELinuxLabel
	if label == "" {
		return nil
	}
	return d.change("label", func() error {
		return d.within(dir, func(f *os.File) error {
			if err := unix.Fsetxattr(int(f.Fd()), "security.selinux", []byte(label), 0); err != nil {
				return fmt.Errorf("setting the SELinux label %s: %w", label, err)
			}
			return nil
		})
	})
}

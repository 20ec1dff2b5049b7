package disk

import (
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

func TestANewVolumeGetsTheHostsLabel(t *testing.T) {
	const label = "system_u:object_r:container_file_t:s0"
	f := newFixture(t)
	f.host.SELinuxLabel = label
	if err := unix.Setxattr(t.TempDir(), "security.selinux", []byte(label), 0); err != nil {
		// Most users may set no label, and a volume that a pod could not write must not be made.
		_, failure := f.Create(first, Record{Claim: "c", Bytes: 1}, nil)
		f.Expect(errors.Is(failure, err)).To(BeTrue(), "got %v", failure)
		return
	}
	_, dir := f.volume(first)
	got := make([]byte, 100)
	n, err := unix.Getxattr(dir, "security.selinux", got)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(string(got[:n])).To(HavePrefix(label))
}

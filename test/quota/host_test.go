//go:build lab

// Package quota proves project quotas on a kernel that has them. The test boots a QEMU guest twice
// on the same disks, and runs itself in it.
package quota

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/test/tools"
)

const initScript = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
modprobe -a virtio_pci virtio_blk crc32c_generic xfs quota_v2
mkdir -p /mnt/xfs /mnt/ext4 /mnt/plain
mount -t xfs -o prjquota /dev/vda /mnt/xfs
mount -t ext4 -o prjquota /dev/vdb /mnt/ext4
mount -t xfs /dev/vdc /mnt/plain
/test -test.v -test.run "^$phase\$" && echo "guest passed"
umount /mnt/*
poweroff -f
`

func sh(g Gomega, dir, script string) []byte {
	cmd := exec.Command("sh", "-ec", script)
	var complaints strings.Builder
	cmd.Dir, cmd.Stderr = dir, &complaints
	out, err := cmd.Output()
	g.Expect(err).NotTo(HaveOccurred(), complaints.String())
	return out
}

// granted lists the capabilities that the chart gives the agent.
func granted(g Gomega, quota bool) string {
	var agent appsv1.DaemonSet
	render := fmt.Sprintf("%s template charts/berth --kube-version=1.34.0 -s templates/agent.yaml --set agent.quota=%v",
		tools.Path("helm"), quota)
	g.Expect(yaml.Unmarshal(sh(g, tools.Root(), render), &agent)).To(Succeed())
	var names []string
	for _, c := range agent.Spec.Template.Spec.Containers[0].SecurityContext.Capabilities.Add {
		names = append(names, string(c))
	}
	return strings.Join(names, ",")
}

func TestQuotasInAGuest(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	self, err := os.Executable()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.WriteFile(filepath.Join(dir, "init"), []byte(initScript), 0o700)).To(Succeed())
	kernel := tools.In(".tools", "kernel")
	sh(g, dir, fmt.Sprintf(`mkdir -p root/bin root/proc root/sys root/dev; cp init root
		cp %[1]s root/test; cp $(command -v busybox) root/bin
		(cd %[2]s; find lib/modules/ | grep -E '/(modules\.[a-z.]*|(virtio.*|.*crc32c.*|xfs|quota_.*)\.ko)$' |
			cpio -pdL --quiet %[3]s/root)
		(cd root; find . | cpio -o -H newc --quiet) >initrd
		truncate -s 320M xfs plain ext4; mkfs.xfs -q xfs; mkfs.xfs -q plain
		mkfs.ext4 -q -I 256 -O project,quota ext4; cp %[2]s/boot/vmlinuz-* vmlinuz`, self, kernel, dir))

	for _, boot := range []struct {
		phase string
		quota bool
	}{{"TestFirstBoot", true}, {"TestAfterReboot", true}, {"TestWithoutTheCapability", false}} {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "tcg", "-nic", "none", "-m", "768",
			"-nographic", "-no-reboot", "-kernel", "vmlinuz", "-initrd", "initrd",
			"-append", fmt.Sprintf("console=ttyS0 quiet panic=-1 phase=%s %s=%s",
				boot.phase, capabilitiesVariable, granted(g, boot.quota)),
			"-drive", "file=xfs,format=raw,if=virtio", "-drive", "file=ext4,format=raw,if=virtio",
			"-drive", "file=plain,format=raw,if=virtio")
		qemu.Dir = dir
		out, err := qemu.CombinedOutput()
		cancel()
		passed := strings.Contains(string(out), "--- PASS: "+boot.phase) && strings.Contains(string(out), "guest passed")
		if err != nil || !passed {
			t.Fatalf("%s: %v\n%s", boot.phase, err, out)
		}
		t.Logf("%s passed with %s", boot.phase, granted(g, boot.quota))
	}
}

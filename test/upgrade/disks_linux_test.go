package upgrade

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/node/disk"
)

func TestTheReleasesDisksOpenWhole(t *testing.T) {
	g := NewWithT(t)
	root, err := filepath.EvalSymlinks(t.TempDir())
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.CopyFS(root, os.DirFS(fixture("disks")))).To(Succeed())
	var disks struct {
		Items []struct{ Node, ID, Path string }
	}
	g.Expect(json.Unmarshal(readFixture(g, "disks.json"), &disks)).To(Succeed())
	var listed struct {
		Items []struct {
			ID, HostPath, Node, State string
			Bytes                     int64
			Claim                     berth.ClaimRef
		}
	}
	g.Expect(json.Unmarshal(readFixture(g, "volumes.json"), &listed)).To(Succeed())

	found := map[string]disk.Volume{}
	for _, want := range disks.Items {
		host := disk.NewHost(filepath.Join(root, want.Node), volumes.Home, []string{volumes.Home, "/mnt"})
		d, err := host.Reopen(want.Path, want.ID)
		g.Expect(err).NotTo(HaveOccurred(), "%+v", want)
		onDisk, err := d.Volumes()
		d.Close()
		g.Expect(err).NotTo(HaveOccurred())
		for id, v := range onDisk {
			found[id] = v
		}
	}

	g.Expect(listed.Items).NotTo(BeEmpty())
	g.Expect(found).To(HaveLen(len(listed.Items)))
	for _, want := range listed.Items {
		v, claim := found[want.ID], want.Claim
		g.Expect(v.Content).To(Equal(disk.Live), claim.Name)
		g.Expect(v.Trashed).To(Equal(want.State == "Trashed"), claim.Name)
		g.Expect(v.Record).To(Equal(disk.Record{
			Version: 1, Pool: "local", Bytes: want.Bytes,
			Namespace: claim.Namespace, Claim: claim.Name, ClaimUID: string(claim.UID),
			Task: claim.Task, Index: claim.Index, Incarnation: claim.Incarnation, Volume: claim.Volume,
		}))
		canary := filepath.Join(root, want.Node, want.HostPath, "canary")
		g.Expect(os.ReadFile(canary)).To(BeEquivalentTo(claim.Name + "\n"))
	}
}

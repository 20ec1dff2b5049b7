package agent

import (
	"math"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/node/copier"
	"berth.dev/berth/internal/node/disk"
)

func TestWhatACopyLeavesOfItsDisk(t *testing.T) {
	for fs, want := range map[disk.Filesystem]copier.Spare{
		{Total: 100 * mi, Free: 10 * mi}:                                 {Bytes: 8 * mi, Inodes: math.MaxInt64},
		{Total: 1000 * mi, Free: 5 * mi, Inodes: 1000, FreeInodes: 100}:  {Bytes: -5 * mi, Inodes: 68},
		{Total: 1e6 * mi, Free: 1000 * mi, Inodes: 1e8, FreeInodes: 1e5}: {Bytes: 744 * mi, Inodes: 90_000},
	} {
		NewWithT(t).Expect(spareOn(fs)).To(Equal(want), "%+v", fs)
	}
}

func TestWhenAFootprintIsReported(t *testing.T) {
	// The volume has 100Mi, and all figures are in mebibytes.
	for name, c := range map[string]struct{ used, needs, said, want int64 }{
		"its use covers it":           {used: 40, needs: 45},
		"it is full":                  {used: 100, needs: 100},
		"it is over its size":         {used: 150, needs: 151},
		"beyond its use":              {used: 10, needs: 50, want: 55},
		"just within its size":        {used: 10, needs: 99, want: 100},
		"beyond its size":             {used: 95, needs: 101, want: 106},
		"a small rise":                {used: 10, needs: 54, said: 55, want: 55},
		"a rise beyond what was said": {used: 10, needs: 56, said: 55, want: 61},
		"a large fall":                {used: 10, needs: 30, said: 55, want: 35},
		"back within its size":        {used: 10, needs: 99, said: 106, want: 100},
	} {
		v := &berth.VolumeStatus{Bytes: 100 * mi, UsedBytes: c.used * mi, OverSize: c.used > 100}
		got := reportedFootprint(v, berth.Footprint{BlockBytes: c.needs * mi}, berth.Footprint{BlockBytes: c.said * mi})
		NewWithT(t).Expect(got).To(Equal(berth.Footprint{BlockBytes: c.want * mi}), name)
	}
}

// twoDisks has a filesystem of some type at diskPath, and 256Mi of ext4 at /mnt/e.
func twoDisks(t *testing.T, filesystem string) *node {
	n := loopNode(t, filesystem, "320M")
	n.run("mkdir mnt/e; truncate -s 256M e; mkfs.ext4 -q -b 4096 e; mount -o loop e mnt/e")
	t.Cleanup(func() {
		n.agent.transfers.stop()
		n.agent.transfers.running.Wait()
		n.run("umount --lazy mnt/e")
	})
	var err error
	n.agent.transfers.identity, err = copier.NewIdentity()
	n.Expect(err).NotTo(HaveOccurred())
	n.setRules(pathRule(func(r *berth.LedgerRule) { r.Path = "/mnt/*" }))
	return n
}

// cloneToExt4 copies the first volume into a reservation of some size, and returns how that ended.
func (n *node) cloneToExt4(bytes int64) berth.CopyStatus {
	terms, to := berth.CopyTerms{Consistency: berth.ConsistencyPerFile}, n.ledger.Status.Disks[1]
	target := n.reserve(bytes)
	source, index := &n.ledger.Spec.Reservations[0], len(n.ledger.Spec.Reservations)-1
	target.State, target.Disk, target.Path = berth.Filling, to.ID, to.Path
	target.Fill = &berth.Fill{From: placeOf("n", source), CopyTerms: terms}
	source.Readers = []berth.Reader{{To: placeOf("n", target), CopyTerms: terms,
		Stop: berth.Stop{Phase: berth.MoveCopying}}}
	var ended berth.CopyStatus
	n.await(func(g Gomega) {
		if v := n.volume(index); v.Copy != nil {
			ended = *v.Copy
		} else if v.State == berth.VolumeMade {
			ended.Token = copyToken
		}
		g.Expect(ended.Token + ended.Failure).NotTo(BeEmpty())
	})
	return ended
}

// grantOnExt4 is the size that the manager would give a copy of the first volume there.
func (n *node) grantOnExt4() int64 {
	inv, source := inventory.Of(n.ledger), &n.ledger.Spec.Reservations[0]
	request := placement.Volume{Bytes: inv.Needed(source), Footprint: inv.Footprint(source)}
	return request.BytesOn(&inv.Node.Disks[1])
}

func TestFoldersThatTakeNoBlocksOnXFSAreReservedForOnExt4(t *testing.T) {
	n := twoDisks(t, "xfs")
	n.run("cd " + n.commit(10*mi) + "; seq 8000 | xargs mkdir")
	n.await(func(g Gomega) { g.Expect(n.grantOnExt4()).To(BeNumerically("~", 33*mi, mi)) })
	n.Expect(n.cloneToExt4(10 * mi).Failure).To(ContainSubstring("over 10Mi on ext4"))
	n.Expect(n.cloneToExt4(n.grantOnExt4())).To(HaveField("Failure", ""))
}

func TestDataThatBtrfsHasCompressedIsReservedForInFull(t *testing.T) {
	n := twoDisks(t, "btrfs")
	n.run("mount -o remount,compress-force mnt/d; cd " + n.commit(10*mi) + "; yes | head -c 40M >table; sync -f .")
	n.await(func(g Gomega) { g.Expect(n.grantOnExt4()).To(BeNumerically(">=", 40*mi)) })
	n.Expect(n.cloneToExt4(n.grantOnExt4())).To(HaveField("Failure", ""))
}

func TestACopyFailsBeforeItFillsADiskThatOthersHaveUsed(t *testing.T) {
	n := twoDisks(t, "xfs")
	n.fill(n.commit(20*mi), 19*mi)
	// The reservation is within the tolerance of the check that comes before a copy.
	n.run("cd mnt/e; fallocate -l $(($(df -B1 --output=avail . | tail -1) - 18 * 1048576)) theirs")
	n.Expect(n.cloneToExt4(20 * mi).Failure).To(ContainSubstring("the disk is nearly full"))
	n.pass()
	n.Expect(n.ledger.Status.Disks).To(HaveEach(HaveField("State", berth.DiskHealthy)))
}

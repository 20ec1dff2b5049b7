package integration

import (
	"os"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	marking "berth.dev/berth/controllers/marks"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

func because(reason, text string) OmegaMatcher {
	return And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(text)))
}

func editPool(change func(*berth.DiskPoolSpec)) {
	kit.Edit(w.Kit, w.DiskPool, func(p *berth.DiskPool) { change(&p.Spec) })
}

func offers(mib int64) {
	GinkgoHelper()
	kit.Await(w.Kit, "/"+w.Pool, func(g Gomega, p *berth.DiskPool) {
		g.Expect(p.Status.LargestFreeBytes).To(Equal(mib * sim.Mi))
	})
}

var _ = Describe("A pool", func() {
	It("finds, labels and sizes disks by rule, says what it refuses, and touches nothing else", func() {
		n := w.Add(sim.Disks{"/mnt/p1": 200, "/mnt/p2": 100, "/mnt/p9": 100, "/mnt/m1": 50, "/mnt/m2": 50})
		w.Must(os.Mkdir(n.Dir+"/mnt/p3", 0o755))
		w.Must(os.Symlink("p1", n.Dir+"/mnt/p4"))
		w.Must(os.WriteFile(n.Dir+"/mnt/m2/theirs", nil, 0o600))
		w.DiskPool.Spec.Disks = []berth.DiskRule{
			{Name: "root", Type: berth.DiskRoot, MaxCapacity: ptr.To(resource.MustParse("1Gi"))},
			{
				Name: "first", Type: berth.DiskPath, Path: "/mnt/p1",
				HeadroomPercent: ptr.To[int32](10), Labels: map[string]string{"media": "ssd"},
			},
			{Name: "rest", Type: berth.DiskPath, Path: "/mnt/p*", Exclude: []berth.AbsolutePath{"/mnt/p9"}},
			{Name: "mount", Type: berth.DiskMount, Path: "/mnt/m*"},
			{Name: "outside", Type: berth.DiskPath, Path: "/srv/data"},
		}
		status := w.Open().AwaitPool(because(berth.ReasonDisksUnhealthy, "is Foreign")).Status
		Expect(status.Rules).To(ConsistOf(
			HaveField("Matched", int32(1)), HaveField("Matched", int32(1)), HaveField("Matched", int32(2)),
			HaveField("Refusals", ConsistOf(ContainSubstring("probably not mounted"), ContainSubstring("symbolic link"))),
			HaveField("Refusals", ConsistOf(ContainSubstring("outside the agent's folders"))),
		))
		Expect(status.CapacityBytes).To(BeEquivalentTo((1024 + 180 + 100 + 50) * sim.Mi))
		Expect(w.AwaitDisk(n.Name, "/mnt/p1").Labels).To(Equal(map[string]string{
			"media": "ssd", berth.LabelType: "Path", berth.LabelFilesystem: "xfs", berth.LabelRotational: "false",
		}))
		for _, untouched := range []string{"/mnt/p3", "/mnt/p9", "/mnt/m2"} {
			Expect(n.Dir + untouched + "/.berth").NotTo(BeAnExistingFile())
		}

		w.Must(os.Remove(n.Dir + "/mnt/m2/theirs"))
		w.AwaitPool(because(berth.ReasonRuleMatchesNothing, `rule "outside"`))
		editPool(func(p *berth.DiskPoolSpec) { p.Disks[1].Path = "/mnt/p[" })
		w.AwaitPool(because(berth.ReasonInvalidSpec, "not a valid glob"))
		Expect(w.AwaitDisk(n.Name, "/mnt/p1").Rule).To(Equal("first"))
	})

	It("leaves alone a StorageClass of its name that is not Berth's", func() {
		theirs := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: w.Pool}, Provisioner: "example.com/other"}
		w.Make(theirs)
		w.Open(sim.Disks{"/mnt/p": 100}).AwaitPool(because(berth.ReasonStorageClassConflict, "example.com/other"))
		t := w.Task("db").Volume("data", "1Mi").Create()
		t.Await(berth.ReasonPoolNotReady)
		Expect(kit.Await[storagev1.StorageClass](w.Kit, "/"+w.Pool).ResourceVersion).To(Equal(theirs.ResourceVersion))
		w.Delete(theirs)
		t.Await(berth.ReasonReady)
	})

	It("keeps its disks from a later pool, its volumes when a rule goes, and itself while it has volumes", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100, "/mnt/m": 10}).Nodes[0]
		t := w.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) { s.Retention.WhenDeleted = berth.Delete }).Run()
		later := &berth.DiskPool{ObjectMeta: metav1.ObjectMeta{Name: "a-" + w.Pool}, Spec: w.DiskPool.Spec}
		w.Make(later)
		kit.Await(w.Kit, "/"+later.Name, func(g Gomega, p *berth.DiskPool) {
			g.Expect(p.Status.Conditions).To(ConsistOf(because(berth.ReasonNoDisks, "belongs to pool "+w.Pool)))
		})
		editPool(func(p *berth.DiskPoolSpec) {
			p.Disks, p.ReclaimPolicy = p.Disks[1:], corev1.PersistentVolumeReclaimRetain
		})
		w.AwaitDisk(n.Name, "/mnt/p", HaveField("Rule", ""), HaveField("Pool", w.Pool))
		kit.Await(w.Kit, "/"+w.Pool, func(g Gomega, class *storagev1.StorageClass) {
			g.Expect(*class.ReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
		})

		w.Delete(w.DiskPool)
		w.AwaitPool(because(berth.ReasonVolumesRemain, "db-0.data"))
		t.Await(berth.ReasonReady)
		w.Delete(t.StatefulTask)
		w.AwaitGone(w.DiskPool)
		w.AwaitDisk(n.Name, "/mnt/p", HaveField("Pool", later.Name))
		ledger := kit.Await[berth.DiskLedger](w.Kit, "/"+n.Name)
		w.Remove(later)
		w.AwaitGone(ledger)
	})

	It("follows changing totals", func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		w.Task("full").Volume("data", "100Mi").Run()
		more := w.Task("more").Volume("data", "12Mi").Create()
		more.Await(berth.ReasonInsufficientCapacity)
		w.Must(n.SetDisk("/mnt/p", 112))
		more.Await(berth.ReasonReady)

		pod := w.Pod("full-0")
		w.Must(n.SetDisk("/mnt/p", 50))
		w.AwaitPool(because(berth.ReasonDisksUnhealthy, "overallocated by 62Mi"))
		w.Task("tiny").Volume("data", "1Mi").Create().Await(berth.ReasonDiskUnavailable)
		Expect(w.Pod("full-0").UID).To(Equal(pod.UID))
		w.DeleteAll()
		offers(50)
		w.Must(n.SetDisk("/mnt/p", 100))
		offers(100)

		By("not reading a disk that cannot be read as an empty one")
		n.SetFault(func(string, string) error { return syscall.EIO })
		w.AwaitDisk(n.Name, "/mnt/p", HaveField("State", berth.DiskMissing),
			HaveField("CapacityBytes", BeEquivalentTo(100*sim.Mi)))
	})

	It("counts what others use, never promises one filesystem twice, and obeys a cordon", func() {
		n := w.Add(sim.Disks{"/mnt/p": 1010})
		for _, dir := range []string{"/mnt/p/a", "/mnt/p/b"} {
			w.Must(os.Mkdir(n.Dir+dir, 0o755))
		}
		w.Write(n.Dir+"/mnt/p", 10)
		w.DiskPool.Spec.Disks = []berth.DiskRule{{Name: "both", Type: berth.DiskPath, Path: "/mnt/p/*"}}
		Expect(w.Open().AwaitPool().Status.CapacityBytes).To(BeEquivalentTo(1000 * sim.Mi))
		w.Task("a").Volume("data", "600Mi").At(".*a").Run()
		w.Task("b").Volume("data", "600Mi").At(".*b").Create().Await(berth.ReasonInsufficientCapacity)

		w.Berth("cordon", n.Name, "/mnt/p/b")
		t := w.Task("c").Volume("data", "1Mi").At(".*b").Create()
		Expect(t.Await(berth.ReasonDiskUnavailable)).To(ContainSubstring("is cordoned"))
		w.Berth("uncordon", n.Name, "/mnt/p/b")
		t.Await(berth.ReasonReady)
	})

	It("marks a node for autoscalers while it holds volumes, and leaves others' marks alone", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		marks := func(matcher OmegaMatcher) *corev1.Node {
			return kit.Await(w.Kit, "/"+n.Name, func(g Gomega, node *corev1.Node) {
				g.Expect(node.Annotations).To(matcher)
			})
		}
		theirs := map[string]string{marking.OnNodes[0]: "true"}
		kit.Edit(w.Kit, marks(BeEmpty()), func(node *corev1.Node) { node.Annotations = theirs })
		t := w.Task("db").Volume("data", "1Mi").With(func(s *kit.Spec) { s.Retention.WhenDeleted = berth.Delete }).Run()
		marks(HaveKeyWithValue(marking.OnNodes[1], "true"))
		w.Delete(t.StatefulTask)
		marks(Equal(theirs))
	})
})

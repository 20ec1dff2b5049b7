package integration

import (
	"os"
	"path/filepath"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// plantDir makes a directory with a note and some mebibytes on a node, and returns the note's inode.
func plantDir(n *sim.Node, dir string, mib int) os.FileInfo {
	w.Must(os.MkdirAll(n.Dir+dir, 0o750))
	w.Must(os.WriteFile(filepath.Join(n.Dir, dir, "note"), []byte("old"), 0o600))
	w.Write(n.Dir+dir, mib)
	info, err := os.Stat(filepath.Join(n.Dir, dir, "note"))
	w.Must(err)
	return info
}

func expectSameFile(claim string, before os.FileInfo) {
	GinkgoHelper()
	after, err := os.Stat(filepath.Join(w.Dir(claim), "note"))
	w.Must(err)
	Expect(os.SameFile(before, after)).To(BeTrue(), "the file was copied")
}

var _ = Describe("An import", func() {
	var n *sim.Node
	BeforeEach(func() { n = w.Open(sim.Disks{"/mnt/p": 100, "/mnt/m": 50, "/mnt/other": 50}).Nodes[0] })
	offers := func(mib int) { w.AwaitDisk(n.Name, "/mnt/p", HaveField("CapacityBytes", BeEquivalentTo(mib*sim.Mi))) }

	It("renames a directory that fills most of its disk, and counts its files once", func() {
		file := plantDir(n, "/mnt/p/apps/photos", 80)
		offers(20)
		overallocated := watchOverallocation(n)
		Expect(w.Berth("import", n.Name, "/mnt/p/apps/photos/", "--claim", "photos", "--yes")).To(ContainSubstring("89Mi"))
		expectSameFile("photos", file)
		Expect(n.Dir + "/mnt/p/apps/photos").NotTo(BeADirectory())
		offers(100)
		Expect(overallocated()).To(BeFalse())
		w.Make(w.NewPod("photos", "photos"))
		w.Pod("photos")
		expectInOrder()
	})

	It("takes over another provisioner's claim under its name, once no pod uses it", func() {
		file := plantDir(n, "/mnt/p/pvc-1", 30)
		pv, old := w.NewLocalVolume(setClaim, "60Mi", w.Host(0), "/mnt/p/pvc-1")
		old.Labels = map[string]string{"app": "web"}
		pod := w.NewPod("user", setClaim)
		w.Make(pv, old, pod)
		w.Pod("user")
		refused("is in use by pod user", "import", "--from-claim", setClaim, "--yes")
		refused("import its claim with --from-claim", "import", n.Name, "/mnt/p/pvc-1", "--claim", "x", "--yes")
		w.Remove(pod)

		w.Berth("import", "--from-claim", setClaim, "--yes")
		w.AwaitGone(pv, old)
		Expect(w.Claim(setClaim)).To(And(HaveField("Labels", HaveKeyWithValue("app", "web")),
			HaveField("Spec.StorageClassName", HaveValue(Equal(w.Pool)))))
		Expect(w.PV(setClaim).Spec.Capacity.Storage().String()).To(Equal("60Mi"))
		runSet()
		expectSameFile(setClaim, file)
		expectInOrder()
	})

	It("takes a Foreign Mount disk whole, and keeps the PersistentVolume that had it", func() {
		file := plantDir(n, "/mnt/m2", 5)
		w.Must(n.SetDisk("/mnt/m2", 40))
		w.AwaitDisk(n.Name, "/mnt/m2", HaveField("State", berth.DiskForeign), HaveField("ID", BeEmpty()))
		pv, old := w.NewLocalVolume("disk", "40Mi", w.Host(0), "/mnt/m2")
		w.Make(pv, old)
		DeferCleanup(func() { w.Delete(pv) })
		w.Claim("disk")
		w.Berth("import", "--from-claim", "disk", "--claim", "whole", "--yes")
		expectSameFile("whole", file)
		w.AwaitDisk(n.Name, "/mnt/m2", HaveField("State", berth.DiskHealthy),
			HaveField("CapacityBytes", BeEquivalentTo(40*sim.Mi)))
		Expect(kit.Await[corev1.PersistentVolume](w.Kit, "/"+pv.Name).Spec.PersistentVolumeReclaimPolicy).
			To(Equal(corev1.PersistentVolumeReclaimRetain))
		expectInOrder()
	})

	It("refuses what it cannot take, and changes nothing", func() {
		plantDir(n, "/mnt/p/data", 10)
		plantDir(n, "/mnt/p/busy", 0)
		plantDir(n, "/mnt/p/mounted", 0)
		plantDir(n, "/mnt/other/data", 0)
		w.Must(os.Symlink("data", n.Dir+"/mnt/p/link"))
		writer, err := os.OpenFile(n.Dir+"/mnt/p/busy/note", os.O_WRONLY, 0)
		w.Must(err)
		DeferCleanup(writer.Close)
		pod := w.NewPod("host")
		pod.Spec.Volumes = []corev1.Volume{{Name: "dir", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/p/mounted/"},
		}}}
		pod.Spec.NodeName = n.Name
		w.Make(pod)
		for _, c := range []struct{ path, size, why string }{
			{"/mnt/other/data", "", "is on no pool's disk"},
			{"/mnt", "", "holds the disk"},
			{"/mnt/p", "", "is a whole Path disk"},
			{"/mnt/p/.berth/volumes", "", "Berth's own folder"},
			{"/mnt/m", "", "holds nothing to import"},
			{"/mnt/p/none", "", "there is no such directory"},
			{"/mnt/p/link", "", "symbolic link"},
			{"/mnt/p/busy", "", `"note" is open for writing`},
			{"/mnt/p/mounted", "", "as a hostPath"},
			{"/mnt/p/data", "5Mi", "more than the size of 5Mi"},
			{"/mnt/p/data", "200Mi", "offers only"},
			{"/mnt/p/data", "20", "write a size with a unit"},
		} {
			refused(c.why, "import", n.Name, c.path, "--claim", "new", "--size", c.size, "--yes")
			awaitVacant(n)
		}
		Expect(w.Claims()).To(BeEmpty())
		Expect(n.Dir + "/mnt/p/data/note").To(BeAnExistingFile())
	})
})

// watchOverallocation returns whether any version of a node's ledger from now on has promised too much.
func watchOverallocation(n *sim.Node) func() bool {
	var seen atomic.Bool
	informer, err := cluster.Cache.GetInformer(w.Ctx, &berth.DiskLedger{})
	w.Must(err)
	handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, object any) {
		if l := object.(*berth.DiskLedger); l.Name == n.Name {
			for i := range l.Status.Disks {
				seen.CompareAndSwap(false, inventory.Of(l).Overallocated(i) > 0)
			}
		}
	}})
	w.Must(err)
	DeferCleanup(func() error { return informer.RemoveEventHandler(handler) })
	return seen.Load
}

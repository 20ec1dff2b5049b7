package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

func ledgerOf(n *sim.Node, checks ...func(Gomega, *berth.DiskLedger)) *berth.DiskLedger {
	return kit.Await(w.Kit, "/"+n.Name, checks...)
}

func awaitOrphanOn(n *sim.Node, id string) {
	ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
		orphan := And(HaveField("ID", berth.VolumeID(id)), HaveField("State", berth.VolumeOrphan))
		g.Expect(l.Status.Volumes).To(ContainElement(orphan))
	})
}

// plugInto gives a new node the disk that is in a directory.
func plugInto(dir string) *sim.Node {
	n := w.Add(nil)
	w.Must(os.Rename(dir, n.Dir+"/mnt/p"))
	w.Must(n.SetDisk("/mnt/p", 100))
	return n
}

// copyOfDisk copies a node's disk while its agent is stopped.
func copyOfDisk(n *sim.Node) (dir string) {
	n.Agent.Stop()
	defer n.Agent.Start()
	w.Must(os.CopyFS(n.Dir+"/copy", os.DirFS(n.Dir+"/mnt/p")))
	return n.Dir + "/copy"
}

var _ = Describe("Recovery", func() {
	var first *sim.Node
	BeforeEach(func() { first = w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0] })

	It("gives a task back the volume that reclaimPolicy Retain kept", func() {
		editPool(func(p *berth.DiskPoolSpec) { p.ReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
		w.AwaitPool()
		t := w.Task("db").Volume("data", "10Mi").Run()
		id, tenant, pv := w.VolumeID("db-0.data"), w.Tenant("db-0.data"), w.PV("db-0.data")
		w.Remove(w.Claim("db-0.data"), w.Pod("db-0"))
		w.Pod("db-0")
		out, code := w.Plugin("", "purge", "--yes", id)
		Expect(code).To(Equal(cli.ExitError), out)

		w.Berth("restore", "--to-task", "--yes", id)
		w.Pod("db-0-r1")
		t.Await(berth.ReasonReady)
		Expect(w.Tenant("db-0-r1.data")).To(Equal(tenant))
		Expect(w.PV("db-0-r1.data").Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
		w.AwaitGone(pv)
	})

	It("shows both copies of a copied disk, and restores or purges only the one that is chosen", func() {
		kept, spare := trashed("kept", "10Mi"), trashed("spare", "10Mi")
		second := plugInto(copyOfDisk(first))
		awaitOrphanOn(second, spare)
		for _, command := range []string{"restore", "purge"} {
			out, code := w.Plugin("", command, "--yes", kept)
			Expect(out).To(And(ContainSubstring(first.Name), ContainSubstring(second.Name), ContainSubstring("--node")))
			Expect(code).To(Equal(cli.ExitError))
		}

		out, code := w.Plugin(first.Name+"\n", "restore", kept)
		Expect(code).To(BeZero(), out)
		Expect(w.PV("kept").Annotations).To(HaveKeyWithValue(berth.AnnotationNode, first.Name))
		out, code = w.Plugin(second.Name+"\ny\n", "purge", spare)
		Expect(code).To(BeZero(), out)
		w.Soon(func(g Gomega) { g.Expect(second.VolumeDirs()).To(ConsistOf(HaveSuffix(kept))) })
		Expect(first.VolumeDirs()).To(ContainElement(HaveSuffix(spare)))
	})

	DescribeTable("restores from the node that now has the disk, and forgets nothing before that",
		func(leave func(), reason string) {
			t := w.Task("db").Volume("data", "10Mi").Run()
			id, tenant := w.VolumeID("db-0.data"), w.Tenant("db-0.data")
			plain := used("plain", "10Mi")
			disk := copyOfDisk(first)
			leave()
			t.Await(reason)
			second := plugInto(disk)
			awaitOrphanOn(second, plain)

			out, code := w.Plugin("", "forget", first.Name, "--yes")
			Expect(out).To(And(ContainSubstring("kubectl berth relocate"), ContainSubstring(second.Name)))
			Expect(code).To(Equal(cli.ExitError))

			w.Berth("restore", "--to-task", "--yes", id)
			Expect(w.Pod("db-0-r1").Spec.NodeName).To(Equal(second.Name))
			Expect(w.Tenant("db-0-r1.data")).To(Equal(tenant))
			w.Berth("restore", plain, "--claim=moved")
			w.Berth("forget", first.Name, "--yes")
			Expect(w.Claims()).To(ConsistOf("db-0-r1.data", "moved"))
			Expect(w.Pods()).To(ConsistOf("db-0-r1"))
		},
		Entry("after the disk was moved", func() {
			w.Must(os.Rename(first.Dir+"/mnt/p", first.Dir+"/away"))
		}, berth.ReasonDiskMissing),
		Entry("after the node was renamed", func() { w.Must(first.SetDown(true)) }, berth.ReasonNodeLost),
	)

	It("does not forget a disk that is only mounted at another path", func() {
		used("data", "10Mi")
		w.Must(os.Rename(first.Dir+"/mnt/p", first.Dir+"/mnt/p2"))
		w.Must(first.SetDisk("/mnt/p2", 100))
		w.AwaitDisk(first.Name, "/mnt/p", HaveField("Message", ContainSubstring("/mnt/p2")))
		out, code := w.Plugin("", "forget", first.Name, "--yes")
		Expect(out).To(ContainSubstring("/mnt/p2"))
		Expect(code).To(Equal(cli.ExitError))
		Expect(w.Claims()).To(ConsistOf("data"))
	})

	It("forgets a lost node right after replace, once the replacement exists, and leaves no pod there", func() {
		t := w.Task("db").Volume("data", "10Mi").Run()
		w.Add(sim.Disks{"/mnt/p": 100})
		w.Must(first.SetDown(true))
		t.Await(berth.ReasonNodeLost)
		manager.Stop()
		kubectl("annotate", "pvc/db-0.data", berth.AnnotationReplace+"=true")
		manager.Start()
		w.Berth("forget", first.Name, "--yes")
		w.Pod("db-0-r1")
		Expect(w.Claims()).To(ConsistOf("db-0-r1.data"))
		w.Soon(func(g Gomega) { g.Expect(w.Pods()).To(ConsistOf("db-0-r1")) })
	})

	It("purges a node's volumes in one write of its ledger", func() {
		var ids []string
		first.Agent.Stop()
		for i := range 992 {
			ids = append(ids, fmt.Sprintf("v-%020x", i))
			data := volumes.DataPath(first.Dir+"/mnt/p", ids[i])
			w.Must(os.MkdirAll(data, 0o700))
			w.Must(os.WriteFile(filepath.Join(data, "note"), nil, 0o600))
		}
		first.Agent.Start()
		awaitOrphanOn(first, ids[len(ids)-1])
		first.Agent.Stop()
		before := ledgerOf(first).Generation
		out := w.Berth(slices.Concat([]string{"purge", "--yes"}, ids)...)
		Expect(strings.Count(out, "is being erased")).To(Equal(len(ids)))
		Expect(ledgerOf(first).Generation).To(Equal(before + 1))
		first.Agent.Start()
		w.Soon(func(g Gomega) { g.Expect(first.VolumeDirs()).To(BeEmpty()) })
	})

	It("lists a hand-made PersistentVolume that lies on a disk, for as long as it exists", func() {
		onHost := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{w.Host(0)}},
		}}
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace + "-static"}}
		pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("70Mi")}
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/p/mine"}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{
			Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onHost}},
		}
		w.Make(pv)
		want := berth.StaticVolume{Name: pv.Name, Disk: w.AwaitDisk(first.Name, "/mnt/p").ID, Bytes: 70 * sim.Mi}
		ledgerOf(first, func(g Gomega, l *berth.DiskLedger) { g.Expect(l.Spec.StaticVolumes).To(ConsistOf(want)) })
		w.Remove(pv)
		ledgerOf(first, func(g Gomega, l *berth.DiskLedger) { g.Expect(l.Spec.StaticVolumes).To(BeEmpty()) })
	})
})

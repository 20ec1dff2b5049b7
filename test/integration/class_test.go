package integration

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// ownClass makes a class for the world's pool, and returns a maker of claims on it.
func ownClass(change func(*storagev1.StorageClass)) func(name, size string) *corev1.PersistentVolumeClaim {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{GenerateName: w.Pool + "-"}, Provisioner: berth.Provisioner,
		Parameters:        map[string]string{berth.ParameterPool: w.Pool},
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	change(class)
	w.Make(class)
	DeferCleanup(func() { w.Delete(class) })
	return func(name, size string) *corev1.PersistentVolumeClaim {
		c := w.NewClaim(name, size)
		c.Spec.StorageClassName = &class.Name
		return c
	}
}

func immediate(class *storagev1.StorageClass) { class.VolumeBindingMode = nil }

func nodeOfClaim(name string) string { return w.PV(name).Annotations[berth.AnnotationNode] }

var _ = Describe("A StorageClass of an administrator's own", func() {
	It("has its own reclaim policy, topology and disks, through a move and a lost ledger", func() {
		disks := sim.Disks{"/mnt/p": 100, "/mnt/m": 50}
		w.Open(disks, disks, disks)
		claim := ownClass(func(class *storagev1.StorageClass) {
			class.ReclaimPolicy, class.Parameters[berth.ParameterTypes] = new(corev1.PersistentVolumeReclaimRetain), "Mount"
			class.AllowedTopologies = []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
					{Key: corev1.LabelHostname, Values: []string{w.Host(1), w.Host(2)}},
				},
			}}
		})("data", "10Mi")
		w.Make(claim, w.NewPod("db", "data"))
		w.Remove(w.Pod("db"))
		first := nodeOfClaim("data")
		Expect(first).NotTo(Equal(w.Nodes[0].Name))

		out, code := w.Plugin("", "move", "claim/data", "--to-node", w.Nodes[0].Name, "-n", w.Namespace)
		Expect(code).NotTo(BeZero())
		Expect(out).To(ContainSubstring("allowedTopologies"))
		w.Berth("move", "claim/data")
		pv := w.PV("data")
		Expect(pv.Annotations[berth.AnnotationNode]).NotTo(BeElementOf(first, w.Nodes[0].Name))
		Expect(pv.Annotations).To(HaveKeyWithValue(berth.AnnotationDiskPath, "/mnt/m"))
		Expect(pv.Spec.StorageClassName).To(Equal(*claim.Spec.StorageClassName))
		Expect(pv.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))

		w.Remove(kit.Await[berth.DiskLedger](w.Kit, "/"+nodeOfClaim("data")))
		kit.Await(w.Kit, "/"+nodeOfClaim("data"), func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Spec.Reservations).To(ConsistOf(HaveField("Pool", w.Pool)))
		})
	})

	It("binds at once, where there is room, and beside the pod's other volumes", func() {
		w.Open(sim.Disks{"/mnt/p": 10}, sim.Disks{"/mnt/p": 100}, sim.Disks{"/mnt/p": 30})
		claim := ownClass(immediate)
		w.Make(claim("alone", "50Mi"))
		Expect(nodeOfClaim("alone")).To(Equal(w.Nodes[1].Name))

		w.Make(w.NewPod("db", "a", "b", "later"), w.NewClaim("later", "10Mi"), claim("a", "20Mi"), claim("b", "20Mi"))
		Expect(w.Pod("db").Spec.NodeName).To(Equal(w.Nodes[1].Name))

		w.Make(claim("waits", "40Mi"))
		w.AwaitEvent(w.Namespace, berth.ReasonInsufficientCapacity, "40Mi")
		w.Must(w.Nodes[0].SetDisk("/mnt/p", 40))
		Expect(nodeOfClaim("waits")).To(Equal(w.Nodes[0].Name))
	})

	DescribeTable("is refused with an event", func(change func(*storagev1.StorageClass), reason, text string) {
		w.Open(sim.Disks{"/mnt/p": 100})
		w.Make(ownClass(change)("data", "10Mi"), w.NewPod("db", "data"))
		w.AwaitEvent(w.Namespace, reason, text)
		settle(w.Nodes[0], 3)
		Expect(w.Holdings()).To(BeEmpty())
	},
		Entry("for mount options", func(c *storagev1.StorageClass) { c.MountOptions = []string{"noatime"} },
			berth.ReasonUnsupportedClaim, "mountOptions"),
		Entry("for an unknown parameter", func(c *storagev1.StorageClass) { c.Parameters["fsType"] = "xfs" },
			berth.ReasonUnsupportedClaim, `"fsType"`),
		Entry("for a bad default", func(c *storagev1.StorageClass) { c.Parameters["types"] = "SSD" },
			berth.ReasonUnsupportedClaim, "with the parameters of StorageClass"),
		Entry("for no pool", func(c *storagev1.StorageClass) { c.Parameters = nil },
			berth.ReasonPoolNotFound, "no parameter pool"),
	)
})

var _ = Describe("A claim with a selected node and no pod", func() {
	It("gets its volume there if a tool asked, and not if the scheduler left that behind", func() {
		node := w.Open(sim.Disks{"/mnt/p": 100}, sim.Disks{"/mnt/p": 20}).Nodes[1].Name
		stale := w.NewClaim("stale", "10Mi", volume.AnnSelectedNode, node)
		w.Must(w.Client.Create(w.Ctx, stale, client.FieldOwner("kube-scheduler")))
		w.Make(w.NewClaim("asked", "15Mi", volume.AnnSelectedNode, node))
		Expect(nodeOfClaim("asked")).To(Equal(node))
		kit.Await(w.Kit, "stale", func(g Gomega, c *corev1.PersistentVolumeClaim) {
			g.Expect(c.Annotations).NotTo(HaveKey(volume.AnnSelectedNode))
		})

		w.Make(w.NewClaim("waits", "15Mi", volume.AnnSelectedNode, node))
		w.AwaitEvent(w.Namespace, berth.ReasonInsufficientCapacity, node)
		w.Remove(w.Claim("asked"))
		Expect(nodeOfClaim("waits")).To(Equal(node))
	})
})

var _ = Describe("A claim that grows", func() {
	It("reports as a CSI driver's does", func() {
		w.Open(sim.Disks{"/mnt/p": 100})
		w.Make(w.NewClaim("data", "10Mi"), w.NewClaim("other", "50Mi"), w.NewPod("db", "data", "other"))
		ask := func(size string, state corev1.ClaimResourceStatus, conditions int) {
			kit.Edit(w.Kit, w.Claim("data"), func(c *corev1.PersistentVolumeClaim) {
				c.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
			})
			kit.Await(w.Kit, "data", func(g Gomega, c *corev1.PersistentVolumeClaim) {
				g.Expect(c.Status.AllocatedResources.Storage().String()).To(Equal(size))
				g.Expect(c.Status.AllocatedResourceStatuses[corev1.ResourceStorage]).To(Equal(state))
				g.Expect(c.Status.Conditions).To(HaveLen(conditions))
			})
		}
		ask("1Gi", corev1.PersistentVolumeClaimControllerResizeInfeasible, 2)
		ask("80Mi", corev1.PersistentVolumeClaimControllerResizeInProgress, 2)
		ask("40Mi", "", 0)
		Expect(w.Claim("data").Status.Capacity.Storage().String()).To(Equal("40Mi"))
	})
})

package integration

import (
	"os"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// orphan turns a task's claim into an orphan, as a lost cluster would.
func orphan(claim string) (id string) {
	pv, id := w.PV(claim), w.VolumeID(claim)
	kit.Edit(w.Kit, pv, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
	w.Remove(w.Claim(claim), pv)
	w.AwaitVolume(id, berth.VolumeOrphan)
	return id
}

var _ = Describe("Data is not given up", func() {
	BeforeEach(func() {
		w.DiskPool.Spec.OversubscriptionPercent = 50
		w.Open(sim.Disks{"/mnt/p": 100})
	})

	It("when a task with no pods is orphaned while the manager is down", func() {
		t := w.Task("db").Volume("data", "10Mi").With(erasing).Run()
		t.Change(kit.SetReplicas(0)).Await(berth.ReasonReady)
		manager.Stop()
		kubectl("delete", "statefultask/db", "--cascade=orphan", "--wait=false")
		kit.Await(w.Kit, "db", func(g Gomega, now *berth.StatefulTask) {
			g.Expect(now.Finalizers).To(ConsistOf(berth.FinalizerRetention))
		})
		manager.Start()
		w.AwaitGone(t.StatefulTask)
		Expect(w.Claim("db-0.data").DeletionTimestamp).To(BeNil())
	})

	It("when a smaller task with whenScaled: Delete finds an earlier one's pods still stopping", func() {
		t := w.Task("db").Replicas(2).Volume("data", "10Mi").Run()
		pod := w.Pod("db-1")
		kit.Edit(w.Kit, pod, func(p *corev1.Pod) { p.Finalizers = []string{"example.com/slow"} })
		w.Remove(t.StatefulTask)
		w.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) { s.Retention.WhenScaled = berth.Delete }).Run()
		kit.Edit(w.Kit, pod, func(p *corev1.Pod) { p.Finalizers = nil })
		settle(w.Nodes[0], 4)
		Expect(w.Claims()).To(ConsistOf("db-0.data", "db-1.data"))
	})

	It("for a volume that goes long after a replacement, though another node has room", func() {
		t := w.Task("db").Volume("data", "10Mi").Volume("cache", "40Mi").Revocable().Run()
		w.Berth("replace", "db", "0", "--volume=cache", "--yes")
		w.Pod("db-0-r1")
		w.Remove(w.Claim("db-0.cache"))
		w.Add(sim.Disks{"/mnt/p": 100})
		w.Must(w.Nodes[0].SetDisk("/mnt/p", 20))
		t.Await(berth.ReasonNoMatchingDisk)
		settle(w.Nodes[0], 4)
		Expect(claims.Superseded(w.Claim("db-0.data"))).To(BeFalse())
	})

	It("on an old answer that a volume was empty", func() {
		w.Task("db").Volume("data", "10Mi").Run()
		kubectl("annotate", "pvc/db-0.data", berth.AnnotationAbandonedBy+"=earlier")
		kit.Await(w.Kit, "db-0.data", func(g Gomega, c *corev1.PersistentVolumeClaim) {
			g.Expect(c.Annotations).NotTo(HaveKey(berth.AnnotationAbandonedBy))
		})
	})

	It("by a borrower whose lender is deleted, or whose rule is; and borrowed space stays so through the trash", func() {
		trashed("lender", "100Mi")
		pod := w.NewPod("cache", "cache")
		w.Make(w.NewClaim("cache", "40Mi", berth.AnnotationRevocable, "true"), pod)
		w.Remove(w.Pod("cache"))
		editPool(func(p *berth.DiskPoolSpec) { p.Disks = p.Disks[1:] })
		w.AwaitDisk(w.Nodes[0].Name, "/mnt/p", HaveField("Rule", ""))
		settle(w.Nodes[0], 4)
		id := w.VolumeID("cache")
		w.Remove(w.Claim("cache"))
		w.AwaitVolume(id, berth.VolumeTrashed)
		w.Berth("restore", id)
		Expect(w.PV("cache").Annotations).To(HaveKeyWithValue(berth.AnnotationRevocable, "true"))
	})

	It("by the last node to come back from an outage", func() {
		w.Add(sim.Disks{"/mnt/p": 100})
		t := w.Task("db").Replicas(2).Volume("data", "60Mi").With(func(s *kit.Spec) {
			s.Residency = berth.Residency{OnLoss: berth.OnLossReplace, ReplaceAfter: kit.Span(time.Hour)}
		}).Run()
		last := cluster.Kubelet.Node(t.Status.Instances[0].Node)
		for _, n := range w.Nodes {
			w.Must(n.SetDown(true))
		}
		t.Await(berth.ReasonReplacementPaused)
		kit.Await(w.Kit, "db", func(g Gomega, now *berth.StatefulTask) {
			now.Status.Instances[0].Since.Time = time.Now().Add(-2 * time.Hour)
			g.Expect(w.Client.Status().Update(w.Ctx, now)).To(Succeed())
		})
		w.Add(sim.Disks{"/mnt/p": 100})
		offers(100)
		w.Must(cluster.Kubelet.Node(t.Status.Instances[1].Node).SetDown(false))
		Expect(t.Await(berth.ReasonNodeLost)).To(ContainSubstring("It is replaced if that lasts 1h"))
		w.Must(last.SetDown(false))
	})

	It("while an orphan has it, of an earlier incarnation or on a disk that is away, until that is forgotten", func() {
		task := func() *kit.Task { return w.Task("db").Volume("data", "10Mi").Volume("log", "10Mi") }
		t := task().Run()
		w.Berth("replace", "db", "0", "--volume=log", "--yes")
		w.Pod("db-0-r1")
		w.Remove(t.StatefulTask)
		w.Remove(w.Claim("db-0.log"))
		data, log := orphan("db-0.data"), orphan("db-0-r1.log")
		w.Berth("restore", "--to-task", log)
		Expect(task().Create().Await(berth.ReasonOrphanFound)).To(ContainSubstring(data))

		n := w.Add(sim.Disks{"/mnt/p": 100})
		w.Task("other").On(w.Host(1)).Volume("data", "10Mi").Run().Change(kit.SetReplicas(0)).Await(berth.ReasonReady)
		orphan("other-0.data")
		w.Must(os.Rename(n.Dir+"/mnt/p", n.Dir+"/away"))
		w.AwaitDisk(n.Name, "/mnt/p", HaveField("State", berth.DiskMissing))
		t = w.Existing("other").Change(kit.SetReplicas(1), func(s *kit.Spec) { s.Template.Spec.Affinity = nil })
		t.Await(berth.ReasonOrphanFound)
		w.Berth("forget", n.Name, "--yes")
		t.Await(berth.ReasonReady)
		ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Status.Disks).To(BeEmpty())
			g.Expect(l.Spec.Forgotten).To(BeEmpty())
		})
	})

	It("for a restore that never happens", func() {
		t := w.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) { s.Retention.WhenReplaced = berth.Delete }).Run()
		tenant := w.Tenant("db-0.data")
		waiting := claims.New(w.Namespace, claims.Instance{Task: "db", Incarnation: 1}, t.Spec.Volumes[0])
		waiting.Annotations[berth.AnnotationRestoredFrom] = "v-00000000000000000000"
		w.Make(waiting)
		t.AwaitInstance(0, HaveField("Message", ContainSubstring("to be restored")))
		w.Remove(waiting)
		Expect(w.Pod("db-0-r1").Spec.Volumes[0].PersistentVolumeClaim.ClaimName).To(Equal("db-0.data"))
		Expect(w.Tenant("db-0.data")).To(Equal(tenant))
	})
})

package integration

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// note writes a file in a bound claim's volume.
func note(claim, text string) {
	w.Must(os.WriteFile(filepath.Join(w.Dir(claim), "note"), []byte(text), 0o600))
}

func noteOf(claim string) string {
	GinkgoHelper()
	text, err := os.ReadFile(filepath.Join(w.Dir(claim), "note"))
	w.Must(err)
	return string(text)
}

// use makes a claim with a pod of its name, on a node if one is given.
func use(c *corev1.PersistentVolumeClaim, on ...*sim.Node) *corev1.Pod {
	pod := w.NewPod(c.Name, c.Name)
	for _, n := range on {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: n.Name + "-host"}
	}
	w.Make(c, pod)
	return pod
}

// original runs a pod on a claim of 10Mi that has a note and a mebibyte.
func original(on ...*sim.Node) {
	use(w.NewClaim("original", "10Mi"), on...)
	w.Pod("original")
	note("original", "first")
	w.Write(w.Dir("original"), 1)
}

func slowCopies(perSecond string) {
	editPool(func(p *berth.DiskPoolSpec) { p.Moves.MaxBytesPerSecond = new(resource.MustParse(perSecond)) })
	// After any edit of the pool its disks admit nothing until their agents have looked again.
	w.AwaitPool(Not(HaveField("Reason", berth.ReasonDiscovering)))
}

// awaitRead waits until a copy from one of a node's volumes has begun.
func awaitRead(n *sim.Node) {
	GinkgoHelper()
	ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
		g.Expect(l.Status.Volumes).
			To(ContainElement(HaveField("Reads", ContainElement(HaveField("CoveredBytes", Not(BeZero()))))))
	})
}

var _ = Describe("A clone", func() {
	var home, other *sim.Node
	BeforeEach(func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		w.Open(sim.Disks{"/mnt/p": 100, "/mnt/p2": 40}, sim.Disks{"/mnt/p": 100})
		home, other = w.Nodes[0], w.Nodes[1]
	})

	It("has its source's files, beside it or on another node, and then goes its own way", func() {
		use(w.NewClaim("original", "10Mi", berth.AnnotationPathMatch, "/mnt/p"), home)
		w.Pod("original")
		note("original", "first")
		use(kit.CloneOf("original", w.NewClaim("near", "10Mi")), home)
		use(kit.CloneOf("original", w.NewClaim("far", "20Mi")), other)
		w.Pod("near")
		w.Pod("far")
		Expect(homeOf("near")).To(Equal(homeOf("original")), "the tightest fit is /mnt/p2, which shares no blocks")
		Expect(homeOf("far")).To(Equal(other.Name + ":/mnt/p"))
		note("original", "second")
		Expect([]string{noteOf("near"), noteOf("far")}).To(HaveEach("first"))
		w.AwaitEvent(w.Namespace, berth.ReasonFilling, "is being filled from PersistentVolumeClaim original")
		expectInOrder()
		w.DeleteAll()
		w.AwaitEmpty()
	})

	It("waits for a source that does not exist, is refused if smaller, and is never empty", func() {
		use(kit.CloneOf("original", w.NewClaim("early", "10Mi")))
		use(kit.CloneOf("original", w.NewClaim("small", "9Mi")))
		w.AwaitEvent(w.Namespace, berth.ReasonSourceNotReady, "claim original, does not exist")
		Expect(w.Holdings()).To(BeEmpty())
		out, _ := w.Plugin("", "explain", "claim/early", "-n", w.Namespace)
		Expect(out).To(ContainSubstring("claim original, does not exist"))

		use(w.NewClaim("original", "10Mi"))
		w.AwaitEvent(w.Namespace, berth.ReasonUnsupportedClaim, "it has 9Mi, and its source, claim original, needs 10Mi")
		w.Pod("early")
		Expect(w.Holdings()).To(HaveLen(2))
	})

	It("is whole although its source is deleted meanwhile, whose erase waits", func() {
		original(home)
		id := w.VolumeID("original")
		slowCopies("256Ki")
		use(kit.CloneOf("original", w.NewClaim("clone", "10Mi")), other)
		awaitRead(home)
		w.Remove(w.Pod("original"), w.Claim("original"))
		w.Pod("clone")
		Expect(noteOf("clone")).To(Equal("first"))
		Expect(os.ReadFile(filepath.Join(w.Dir("clone"), "bulk"))).To(HaveLen(sim.Mi))
		w.AwaitVolume(id, "")
	})

	It("shares its pod's node with a new claim, and neither is made before both can be", func() {
		original(home)
		w.Make(kit.CloneOf("later", w.NewClaim("clone", "10Mi")), w.NewClaim("cache", "90Mi"),
			w.NewPod("both", "clone", "cache"))
		w.AwaitEvent(w.Namespace, berth.ReasonSourceNotReady, "claim later, does not exist")
		Expect(w.Holdings()).To(HaveLen(1))
		use(kit.CloneOf("original", w.NewClaim("later", "10Mi")), home)
		node := w.Pod("both").Spec.NodeName
		Expect([]string{homeOf("clone"), homeOf("cache")}).To(HaveEach(HavePrefix(node + ":")))
		Expect(noteOf("clone")).To(Equal("first"))
	})

	It("outlasts the agent's and the task's time-outs, shows progress, and goes on after restarts", func() {
		original(home)
		slowCopies("100Ki")
		t := w.Task("db").On(w.Host(1)).Volume("data", "10Mi").With(func(s *kit.Spec) {
			s.StartTimeout = kit.Span(2 * time.Second)
			s.Volumes[0].From = &berth.TaskVolumeSource{Kind: "PersistentVolumeClaim", Name: "original"}
		}).Create()
		Expect(t.Await(berth.ReasonFilling)).To(ContainSubstring("is being filled from PersistentVolumeClaim original"))
		pod, target := kit.Await[corev1.Pod](w.Kit, "db-0"), ledgerOf(other).Spec.Reservations[0].ID
		w.AwaitEvent(w.Namespace, berth.ReasonFilling, "is copied")
		out, _ := w.Plugin("", "explain", "db", "-n", w.Namespace)
		Expect(out).To(MatchRegexp(`\S+ of \S+ is copied`))
		manager.Crash()
		home.Agent.Crash()
		other.Agent.Crash()
		t.Await(berth.ReasonReady)
		Expect(w.Pod("db-0").UID).To(Equal(pod.UID))
		Expect(w.VolumeID("db-0.data")).To(BeEquivalentTo(target))
		Expect(noteOf("db-0.data")).To(Equal("first"))
	})

	It("says why an attempt has failed, and tries again", func() {
		original(home)
		other.SetFault(func(step, _ string) error {
			if step == "write" {
				return syscall.EIO
			}
			return nil
		})
		use(kit.CloneOf("original", w.NewClaim("clone", "10Mi")), other)
		w.AwaitEvent(w.Namespace, berth.ReasonCopyFailed, "input/output error")
		other.SetFault(nil)
		w.Pod("clone")
		Expect(noteOf("clone")).To(Equal("first"))
	})

	It("waits, and does not start empty, when its source is lost midway", func() {
		original(home)
		slowCopies("100Ki")
		use(kit.CloneOf("original", w.NewClaim("clone", "10Mi")), other)
		awaitRead(home)
		dir := filepath.Dir(w.Dir("original"))
		w.Must(os.Rename(dir, home.Dir+"/away"))
		w.AwaitEvent(w.Namespace, berth.ReasonSourceNotReady, "is no longer on its disk")
		Expect(kit.Await[corev1.PersistentVolumeClaim](w.Kit, "clone").Spec.VolumeName).To(BeEmpty())
		slowCopies("100Mi")
		w.Must(os.Rename(home.Dir+"/away", dir))
		w.Pod("clone")
		Expect(noteOf("clone")).To(Equal("first"))
	})

	It("ignores the old source of a claim that a backup tool fills", func() {
		pod := w.NewPod("restored", "restored")
		helper := pod.Spec.Containers[0]
		helper.Name = claims.RestoreHelper
		pod.Spec.InitContainers = []corev1.Container{helper}
		w.Make(kit.FromSnapshot("long-gone", w.NewClaim("restored", "10Mi")), pod)
		w.Claim("restored")
	})
})

var _ = Describe("A populator", func() {
	It("fills the room that its claim was admitted with, and the books then name the real claim", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		wanted := w.NewClaim("wanted", "60Mi")
		wanted.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new("example.com"), Kind: "Archive", Name: "a"}
		w.Make(wanted, w.NewClaim("cache", "40Mi"), w.NewPod("app", "wanted", "cache"))
		w.Claim("cache")

		By("its own claim, in another namespace and with no pod, on a disk that has no room for a second")
		own := cluster.NewKit(kit.Kit{Gomega: Default}, w.Namespace+"-populator")
		own.Pool = w.Pool
		prime := own.NewClaim("prime-"+string(wanted.UID), "60Mi", "volume.kubernetes.io/selected-node", n.Name)
		own.Make(prime)
		pv := own.PV(prime.Name)
		w.Must(os.WriteFile(filepath.Join(n.Dir, pv.Spec.Local.Path, "note"), []byte("populated"), 0o600))
		kit.Edit(w.Kit, pv, func(pv *corev1.PersistentVolume) {
			pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: w.Namespace, Name: wanted.Name, UID: wanted.UID}
		})
		w.Pod("app")
		own.Remove(prime)

		Expect(noteOf("wanted")).To(Equal("populated"))
		ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Spec.Reservations).To(ConsistOf(HaveField("Claim.Name", "cache"), HaveField("Claim.UID", wanted.UID)))
			g.Expect(os.ReadFile(filepath.Join(w.Dir("wanted"), "..", "record.json"))).To(ContainSubstring(`"claim":"wanted"`))
		})
		expectInOrder()
	})
})

var _ = Describe("A task's volume", func() {
	BeforeEach(func() { w.Open(sim.Disks{"/mnt/p": 100}) })

	It("has the metadata and the access mode that it asks for", func() {
		t := w.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) {
			s.Volumes[0].AccessMode = corev1.ReadWriteOnce
			s.Volumes[0].ClaimMetadata.Labels = map[string]string{"backup": "daily"}
		}).Run()
		w.Make(w.NewPod("backup", "db-0.data"))
		w.Pod("backup")
		Expect(w.Claim("db-0.data").Labels).To(HaveKeyWithValue("backup", "daily"))
		pod := w.Pod("db-0")
		t.Change(func(s *kit.Spec) { s.Volumes[0].ClaimMetadata.Annotations = map[string]string{"owner": "shop"} })
		w.Soon(func(g Gomega) { g.Expect(w.Claim("db-0.data").Annotations).To(HaveKeyWithValue("owner", "shop")) })
		Expect(w.Pod("db-0").UID).To(Equal(pod.UID))
		t.Change(func(s *kit.Spec) { s.Volumes[0].ClaimMetadata.Labels[berth.LabelTask] = "other" })
		Expect(t.Await(berth.ReasonInvalidSpec)).To(ContainSubstring(berth.LabelTask))
	})

	It("says so when another pod has taken it during a restart", func() {
		t := w.Task("db").Volume("data", "10Mi").Run()
		pod, backup := w.Pod("db-0"), w.NewPod("backup", "db-0.data")
		t.Change(kit.SetReplicas(0))
		w.AwaitGone(pod)
		w.Make(backup)
		w.Pod("backup")
		Expect(t.Change(kit.SetReplicas(1)).Await(berth.ReasonUnschedulable)).To(ContainSubstring("pod backup has it"))
		w.Remove(backup)
		t.Await(berth.ReasonReady)
	})

	It("is filled from its source in the first incarnation only", func() {
		use(w.NewClaim("seed-0", "10Mi"))
		note("seed-0", "seed")
		t := w.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) {
			s.Volumes[0].From = &berth.TaskVolumeSource{Kind: "PersistentVolumeClaim", Name: "seed-$(BERTH_INDEX)"}
		}).Run()
		Expect(noteOf("db-0.data")).To(Equal("seed"))
		w.Berth("replace", "db", "0", "--yes")
		w.Pod("db-0-r1")
		t.Await(berth.ReasonReady)
		Expect(filepath.Join(w.Dir("db-0-r1.data"), "note")).NotTo(BeAnExistingFile())
	})
})

var _ = Describe("A pool that Velero backs up", func() {
	It("names no CSI driver in its PersistentVolumes, which are adopted, moved and released as ever", func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		n := w.Open(sim.Disks{"/mnt/p": 100, "/mnt/p2": 100}).Nodes[0]
		provisioner := func(want string) {
			w.Soon(func(g Gomega) {
				g.Expect(w.PV(setClaim).Annotations).To(HaveKeyWithValue("pv.kubernetes.io/provisioned-by", want))
			})
		}
		runSet()
		editPool(func(p *berth.DiskPoolSpec) { p.Velero = true })
		provisioner(berth.ProvisionerAlias)
		editPool(func(p *berth.DiskPoolSpec) { p.Velero = false })
		provisioner(berth.Provisioner)
		editPool(func(p *berth.DiskPoolSpec) { p.Velero = true })
		provisioner(berth.ProvisionerAlias)

		w.Remove(ledgerOf(n))
		ledgerOf(n, func(g Gomega, l *berth.DiskLedger) { g.Expect(l.Spec.Reservations).To(HaveLen(1)) })
		w.Berth("move", "claim/"+setClaim)
		provisioner(berth.ProvisionerAlias)
		expectInOrder()
		w.Berth("purge", "--trash", "--yes", "--node", n.Name)
		w.DeleteAll()
		w.AwaitEmpty()
	})
})

package integration

import (
	"fmt"
	"os"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// used gives a claim a volume with data in it, and no pod.
func used(name, size string) (id string) {
	pod := w.NewPod(name, name)
	w.Make(w.NewClaim(name, size), pod)
	w.Remove(w.Pod(name))
	return w.VolumeID(name)
}

func trashed(name, size string) (id string) {
	id = used(name, size)
	w.Delete(w.Claim(name))
	w.AwaitVolume(id, berth.VolumeTrashed)
	return id
}

// trashedFull trashes a claim that is full of data, and so keeps its whole size in the trash.
func trashedFull(name string, mib int) (id string) {
	id = used(name, fmt.Sprintf("%dMi", mib))
	// The volume's other files count as the last mebibyte.
	w.Write(w.Dir(name), mib-1)
	w.Delete(w.Claim(name))
	w.AwaitVolume(id, berth.VolumeTrashed)
	return id
}

var _ = Describe("Release", func() {
	BeforeEach(func() { w.Open(sim.Disks{"/mnt/p": 100}) })

	It("keeps a deleted claim's data in the trash, holds its space, and erases it on time or on request", func() {
		id := trashedFull("first", 60)
		t := w.Task("db").Volume("data", "60Mi").Create()
		Expect(t.Await(berth.ReasonInsufficientCapacity)).To(ContainSubstring("Released volumes hold 60Mi"))
		kit.Await(w.Kit, "/"+w.Pool, func(g Gomega, p *berth.DiskPool) {
			g.Expect(p.Status.TrashBytes).To(BeEquivalentTo(60 * sim.Mi))
		})

		for _, answer := range []string{"", "n\n", "yes please\n"} {
			out, code := w.Plugin(answer, "purge", id)
			Expect(out).To(ContainSubstring(w.Namespace + "/first"))
			Expect(code).To(Equal(cli.ExitNo))
		}
		Expect(w.Holdings()).To(HaveKeyWithValue(id, berth.VolumeTrashed))
		_, code := w.Plugin("y\n", "purge", id)
		Expect(code).To(BeZero())
		t.Await(berth.ReasonReady)
		out, code := w.Plugin("", "purge", "--yes", w.VolumeID("db-0.data"))
		Expect(out).To(ContainSubstring("not in the trash"))
		Expect(code).To(Equal(cli.ExitError))

		editPool(func(p *berth.DiskPoolSpec) { p.EraseAfter = kit.Span(2 * time.Second) })
		w.AwaitPool()
		w.AwaitVolume(trashed("second", "10Mi"), "")
	})

	It("makes an orphan of a retained volume whose PersistentVolume is deleted, and restores it as a claim", func() {
		id, tenant, pv := used("data", "60Mi"), w.Tenant("data"), w.PV("data")
		kit.Edit(w.Kit, pv, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		})
		w.Remove(w.Claim("data"), pv)
		w.AwaitVolume(id, berth.VolumeOrphan)
		offers(40)
		out, code := w.Plugin("", "audit", "--wait=0s")
		Expect(out).To(MatchRegexp(id + " +is on disk with no reservation"))
		Expect(code).To(Equal(cli.ExitNo))

		w.Berth("restore", id, "--claim=back")
		Expect(w.Tenant("back")).To(Equal(tenant))
		w.Soon(func(g Gomega) {
			g.Expect(w.Holdings()).To(Equal(map[string]berth.VolumeState{w.VolumeID("back"): berth.VolumeMade}))
		})
	})

	It("obeys no order from a ledger that was restored from a backup", func() {
		id := used("data", "10Mi")
		saved := kit.Await[berth.DiskLedger](w.Kit, "/"+w.Nodes[0].Name)
		manager.Stop()
		w.Remove(saved)
		saved.UID, saved.ResourceVersion = "", ""
		saved.Spec.Reservations[0].State = berth.Released
		saved.Spec.Reservations[0].Release = &berth.Release{Action: berth.ActionErase, Cause: berth.CausePurged}
		w.Make(saved)
		manager.Start()
		w.AwaitVolume(id, berth.VolumeMade)
		Expect(w.Tenant("data")).NotTo(BeEmpty())
	})

	It("takes a volume back out of the trash when its PersistentVolume and claim are restored and bind", func() {
		used("data", "10Mi")
		pv, tenant := w.PV("data"), w.Tenant("data")
		w.Remove(w.Claim("data"))
		w.AwaitGone(pv)
		w.AwaitVolume(pv.Annotations[berth.AnnotationVolumeID], berth.VolumeTrashed)
		pv.UID, pv.ResourceVersion, pv.Spec.ClaimRef.UID, pv.Spec.ClaimRef.ResourceVersion = "", "", "", ""
		w.Make(pv, w.NewClaim("data", "10Mi"), w.NewPod("again", "data"))
		w.Pod("again")
		Expect(w.Tenant("data")).To(Equal(tenant))
	})

	It("trashes a volume whose claim was deleted before a crashed manager had recorded its PersistentVolume", func() {
		id := used("c", "10Mi")
		manager.Stop()
		w.EditLedger(w.Nodes[0], func(l *berth.DiskLedger) { l.Spec.Reservations[0].PV = "" })
		w.Remove(w.Claim("c"))
		manager.Start()
		w.AwaitVolume(id, berth.VolumeTrashed)
	})

	It("never makes a lost volume again", func() {
		t := w.Task("db").Volume("data", "10Mi").Run()
		dir := w.Dir("db-0.data")
		w.Must(os.RemoveAll(dir))
		w.Nodes[0].Agent.Crash()
		t.Await(berth.ReasonVolumeLost)
		Expect(dir).NotTo(BeADirectory())
	})

	It("flags a volume that is over its size, and under Evict stops any workload's pod until it is grown", func() {
		w.Make(w.NewStatefulSet("set", 1, w.NewClaim("data", "1Mi")))
		pod := w.Pod("set-0")
		w.Write(w.Dir("data-set-0"), 2)
		w.AwaitEvent(w.Namespace, berth.ReasonVolumeOverSize, "more than its 1Mi")
		Expect(w.Pod("set-0").UID).To(Equal(pod.UID))
		editPool(func(p *berth.DiskPoolSpec) { p.Enforcement = berth.EnforcementEvict })
		w.AwaitGone(pod)
		settle(w.Nodes[0], 4)
		Expect(kit.Await[corev1.Pod](w.Kit, "set-0").Status.Phase).To(Equal(corev1.PodPending))
		kubectl("patch", "pvc/data-set-0", "-p", `{"spec":{"resources":{"requests":{"storage":"3Mi"}}}}`)
		w.Pod("set-0")
		Expect(w.Dir("data-set-0") + "/bulk").To(BeARegularFile())
	})

	It("revokes as few borrowers as a firm volume needs", func() {
		editPool(func(p *berth.DiskPoolSpec) { p.OversubscriptionPercent = 10 })
		w.Task("small").Replicas(3).Volume("cache", "10Mi").Revocable().Run()
		large := w.Task("large").Volume("cache", "60Mi").Revocable().Run()
		small := podUIDs("small", 3)
		w.Task("firm").Volume("data", "40Mi").Run()
		large.Await(berth.ReasonInsufficientCapacity)
		Expect(podUIDs("small", 3)).To(Equal(small))
	})
})

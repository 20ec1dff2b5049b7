package integration

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// killDisk takes a node's /mnt/p away, and returns a function that brings it back.
func killDisk(n *sim.Node) (revive func()) {
	w.Must(os.Rename(n.Dir+"/mnt/p", n.Dir+"/dead"))
	return func() { w.Must(os.Rename(n.Dir+"/dead", n.Dir+"/mnt/p")) }
}

// endTrashTime makes all that is in a node's trash due.
func endTrashTime(n *sim.Node) {
	w.EditLedger(n, func(l *berth.DiskLedger) {
		for _, r := range l.Spec.Reservations {
			if r.Release != nil && r.Release.EraseAt != nil {
				r.Release.EraseAt = &metav1.Time{Time: time.Now().Add(-time.Second)}
			}
		}
	})
}

// restoredNote is the note in a volume that no claim has.
func restoredNote(id string) string {
	GinkgoHelper()
	w.Berth("restore", id, "--claim", "rescued")
	w.Make(w.NewPod("rescued", "rescued"))
	w.Pod("rescued")
	return noteOf("rescued")
}

var _ = Describe("The last copy", func() {
	var home, other *sim.Node
	BeforeEach(func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		home = w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
	})

	Describe("of a volume that moves", func() {
		BeforeEach(func() {
			runSet()
			note(setClaim, "precious")
			other = addNode(sim.Disks{"/mnt/p": 100})
		})

		// cancelOnDeadDisk does not wait for the source's agent to notice.
		cancelOnDeadDisk := func() (target string, revive func()) {
			forbidEvictions()
			op := begin("move", "pod/web-0")
			says(op, berth.ReasonWaiting, "the copy is kept up to date")
			target, revive = string(ledgerOf(other).Spec.Reservations[0].ID), killDisk(home)
			w.Delete(op)
			w.AwaitVolume(target, berth.VolumeOrphan)
			return target, revive
		}

		It("is the target of a move that is cancelled after its source's disk died", func() {
			target, _ := cancelOnDeadDisk()
			Expect(w.Berth("volumes", "-o", "wide")).To(MatchRegexp(target + `.*Orphaned.*not of one instant`))
			Expect(restoredNote(target)).To(Equal("precious"))
		})

		It("is no longer that target once the source is back", func() {
			_, revive := cancelOnDeadDisk()
			revive()
			awaitVacant(other)
		})

		It("is what a move left, once the new disk has died and is forgotten", func() {
			old := w.VolumeID(setClaim)
			w.Berth("move", "pod/web-0")
			kubectl("scale", "statefulset/web", "--replicas=0")
			killDisk(other)
			w.AwaitDisk(other.Name, "/mnt/p", HaveField("State", berth.DiskMissing))
			out := w.Berth("forget", other.Name, "--yes")
			endTrashTime(home)
			w.AwaitVolume(old, berth.VolumeOrphan)
			Expect(out).To(ContainSubstring("kubectl berth restore " + old))
			Expect(restoredNote(old)).To(Equal("precious"))
		})

		It("is not purged with the trash", func() {
			old := w.VolumeID(setClaim)
			w.Berth("move", "pod/web-0")
			killDisk(other)
			w.AwaitDisk(other.Name, "/mnt/p", HaveField("State", berth.DiskMissing))
			Expect(w.Berth("purge", "--trash", "--yes")).To(MatchRegexp(old + ` is left.*last copy`))
			Expect(ledgerOf(home).Spec.Reservations).To(ConsistOf(HaveField("Release.Action", berth.ActionTrash)))
		})

		It("goes in its time when the claim is deleted, although the newer copy went at once", func() {
			w.Berth("move", "pod/web-0")
			w.DeleteAll()
			awaitVacant(other)
			endTrashTime(home)
			awaitVacant(home)
		})
	})

	Describe("of a deleted claim", func() {
		var id string
		BeforeEach(func() {
			original(home)
			id, other = w.VolumeID("original"), addNode(sim.Disks{"/mnt/p": 100})
		})

		It("is held for a clone that is between attempts", func() {
			other.SetFault(func(step, _ string) error {
				if step == "write" {
					return syscall.EIO
				}
				return nil
			})
			use(kit.CloneOf("original", w.NewClaim("clone", "10Mi")), other)
			w.AwaitEvent(w.Namespace, berth.ReasonCopyFailed, "input/output error")
			w.Remove(w.Pod("original"), w.Claim("original"))
			w.Soon(func(g Gomega) {
				g.Expect(w.Berth("volumes", "-o", "wide")).To(MatchRegexp(id + `.*until claim clone has been made`))
			})
			other.SetFault(nil)
			w.Pod("clone")
			Expect(noteOf("clone")).To(Equal("first"))
			w.AwaitVolume(id, "")
		})

		It("is held for a clone that has no pod yet, which does not take a new claim of that name", func() {
			clone := kit.CloneOf("original", w.NewClaim("clone", "10Mi"))
			w.Make(clone)
			w.Remove(w.Pod("original"), w.Claim("original"))
			// Objects are dated in whole seconds.
			Eventually(time.Now, 2*time.Second).Should(BeTemporally(">", clone.CreationTimestamp.Add(time.Second)))
			use(w.NewClaim("original", "10Mi"))
			w.Pod("original")
			w.Make(w.NewPod("clone", "clone"))
			w.Pod("clone")
			Expect(noteOf("clone")).To(Equal("first"))
			w.AwaitVolume(id, "")
		})

		It("is a clone's first attempt once the source is forgotten, and no new claim of that name fills it", func() {
			slowCopies("100Ki")
			use(kit.CloneOf("original", w.NewClaim("clone", "10Mi")), other)
			w.Soon(func(g Gomega) { g.Expect(filepath.Glob(other.Dir + "/mnt/p/.berth/volumes/*/new/*")).NotTo(BeEmpty()) })
			attempt := string(ledgerOf(other).Spec.Reservations[0].ID)
			w.Must(os.Rename(filepath.Dir(w.Dir("original")), home.Dir+"/away"))
			w.AwaitVolume(attempt, berth.VolumeOrphan)
			Expect(w.Berth("forget", home.Name, "--yes")).To(ContainSubstring("kubectl berth restore " + attempt))
			use(w.NewClaim("original", "10Mi"))
			w.Pod("original")
			w.Soon(func(g Gomega) {
				out, _ := w.Plugin("", "explain", "claim/clone", "-n", w.Namespace)
				g.Expect(out).To(ContainSubstring("the source that it began from is gone"))
			})
			w.AwaitVolume(attempt, berth.VolumeOrphan)
		})

		It("is held for a snapshot that was asked for just before", func() {
			class, pv := classWith(), w.PV("original")
			// This shows that the upstream controller has started.
			take("earlier", "original", class)
			note("original", "last words")
			manager.Stop()
			w.Make(w.NewSnapshot("farewell", "original", class))
			w.Delete(w.Pod("original"), w.Claim("original"))
			// The upstream controller may have been quick enough to protect the claim.
			_, _ = cluster.Kubectl("", "patch", "pvc/original", "-n", w.Namespace, "-p", `{"metadata":{"finalizers":null}}`)
			kit.Await(w.Kit, "/"+pv.Name, func(g Gomega, pv *corev1.PersistentVolume) {
				g.Expect(pv.Status.Phase).To(Equal(corev1.VolumeReleased))
			})
			manager.Start()
			w.Snapshot("farewell")
			w.AwaitVolume(id, "")
			Expect(restored("farewell")).To(Equal("last words"))
		})
	})
})

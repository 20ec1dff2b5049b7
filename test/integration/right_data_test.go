package integration

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// seededFromDB fills each volume from the first instance's of task db.
func seededFromDB(consistency berth.Consistency) func(*kit.Spec) {
	return func(s *kit.Spec) {
		for i, v := range s.Volumes {
			s.Volumes[i].From = &berth.TaskVolumeSource{
				Kind: "PersistentVolumeClaim", Name: "db-0." + v.Name, Consistency: consistency,
			}
		}
	}
}

var _ = Describe("The right data", func() {
	BeforeEach(func() { w.Open(sim.Disks{"/mnt/p": 100}) })

	It("is not the seed again, once a task's claim has been deleted", func() {
		original()
		t := w.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) {
			s.Volumes[0].From = &berth.TaskVolumeSource{Kind: "PersistentVolumeClaim", Name: "original"}
		}).Run()
		Expect(noteOf("db-0.data")).To(Equal("first"))
		w.Remove(w.Claim("db-0.data"), w.Pod("db-0"))
		t.Await(berth.ReasonReady)
		Expect(w.Dir("db-0.data") + "/note").NotTo(BeAnExistingFile())
	})

	It("is not the old volume of a member that its hook has removed", func() {
		t := w.Task("db").Replicas(2).Volume("data", "10Mi").With(hook("exit 0")).Run()
		t.Change(kit.SetReplicas(1)).Await(berth.ReasonReady, func(g Gomega, t *berth.StatefulTask) {
			g.Expect(t.Status.Instances).To(HaveLen(1))
		})
		t.Change(kit.SetReplicas(2)).Await(berth.ReasonReady)
		Expect(w.Claims()).To(ConsistOf("db-0.data", "db-1.data", "db-1-r1.data"))
	})

	It("is another task's snapshot only if that task is named", func() {
		w.Task("db").Volume("data", "10Mi").Run()
		w.Task("cache").Volume("data", "10Mi").Run()
		note("db-0.data", "db")
		w.Berth("snapshot", "db", "--name", "nightly", "--class", classWith())
		refused("is of claim db-0.data", "rollback", "cache", "--to", "nightly", "--yes")
		refused("is of claim db-0.data", "rollback", "cache", "--to", "nightly", "--from", "web", "--yes")
		kubectl("annotate", "pvc/cache-0.data", berth.AnnotationRollbackTo+"=nightly-data-0")
		w.AwaitEvent(w.Namespace, berth.ReasonRollbackFailed, "is of claim db-0.data")
		w.Berth("rollback", "cache", "--to", "nightly", "--from", "db", "--yes")
		Expect(noteOf("cache-0.data")).To(Equal("db"))
	})

	It("is in a snapshot that is asked for together with a rollback", func() {
		class := classWith()
		runSet()
		note(setClaim, "monday")
		take("monday", setClaim, class)
		note(setClaim, "tuesday")
		manager.Stop()
		askRollback("monday")
		w.Make(w.NewSnapshot("before", setClaim, ""))
		manager.Start()
		awaitRollback("^monday Done: ")
		w.Snapshot("before")
		Expect(restored("before")).To(Equal("tuesday"))
	})

	It("is not in a snapshot that had to wait for a rollback, so that one fails", func() {
		class := classWith()
		runSet()
		take("monday", setClaim, class)
		release := slowToStop(w.Pod("web-0"))
		askRollback("monday")
		awaitRollback("waiting for the pods to stop")
		w.Make(w.NewSnapshot("late", setClaim, class))
		w.AwaitSnapshotError("late", "is being moved")
		release()
		late := kit.Await(w.Kit, "late", func(g Gomega, s *snapshots.Snapshot) {
			g.Expect(kit.SnapshotError(s)).To(Or(BeEmpty(), HavePrefix(berth.PrefixFailed)))
			g.Expect(snapshots.Ready(s) || kit.SnapshotError(s) != "").To(BeTrue())
		})
		Expect(kit.SnapshotError(late)).To(ContainSubstring("was rolled back"))
	})

	DescribeTable("is of one instant in the clones of a pod's volumes", func(consistency berth.Consistency) {
		w.Task("db").Volume("data", "10Mi").Volume("log", "10Mi").Run()
		w.Write(w.Dir("db-0.data"), 1)
		note("db-0.data", "early")
		note("db-0.log", "early")
		slowCopies("400Ki")
		t := w.Task("copy").Volume("data", "10Mi").Volume("log", "10Mi").With(seededFromDB(consistency)).Create()
		ledgerOf(w.Nodes[0], func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Status.Volumes).To(ContainElement(HaveField("Reads", ContainElement(HaveField("Passes", Not(BeZero()))))))
		})
		// The log is written first, so at no instant is the data ahead of it.
		for _, claim := range []string{"db-0.log", "db-0.data"} {
			// Under Stop a volume may be closed by now, and then the application has stopped.
			if os.WriteFile(w.Dir(claim)+"/note", []byte("later"), 0o600) != nil {
				break
			}
		}
		t.Await(berth.ReasonReady)
		Expect([]string{noteOf("copy-0.log"), noteOf("copy-0.data")}).NotTo(Equal([]string{"early", "later"}))
	}, Entry("while it runs", berth.ConsistencyQuiet), Entry("when it is stopped", berth.ConsistencyStop))

	It("reaches both clones of one instant after an attempt at one of them has failed", func() {
		w.Task("db").Volume("data", "10Mi").Volume("log", "10Mi").Run()
		note("db-0.data", "data")
		note("db-0.log", "log")
		var failed atomic.Bool
		other := addNode(sim.Disks{"/mnt/p": 100})
		w.Write(w.Dir("db-0.data"), 1)
		other.SetFault(func(step, _ string) error {
			// Once both receivers are at work, the later of them has yet to write.
			receivers, _ := filepath.Glob(other.Dir + "/mnt/p/" + volumes.Dir + "/*/copier")
			if step == "write" && len(receivers) == 2 && failed.CompareAndSwap(false, true) {
				return syscall.EIO
			}
			return nil
		})
		t := w.Task("copy").On(w.Host(1)).Volume("data", "10Mi").Volume("log", "10Mi").With(seededFromDB("")).Create()
		w.AwaitEvent(w.Namespace, berth.ReasonCopyFailed, "input/output error")
		t.Await(berth.ReasonReady)
		Expect([]string{noteOf("copy-0.data"), noteOf("copy-0.log")}).To(Equal([]string{"data", "log"}))
	})

	It("is said to be missing where Kubernetes binds a clone to a volume that was made Available", func() {
		original()
		used("old", "10Mi")
		pv := w.PV("old")
		kit.Edit(w.Kit, pv, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		})
		w.Remove(w.Claim("old"))
		kit.Edit(w.Kit, pv, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil })
		kit.Await(w.Kit, "/"+pv.Name, func(g Gomega, pv *corev1.PersistentVolume) {
			g.Expect(pv.Status.Phase).To(Equal(corev1.VolumeAvailable))
		})
		before, _ := w.Plugin("", "audit", "--wait=0s")

		use(kit.CloneOf("original", w.NewClaim("clone", "10Mi")))
		Expect(w.PV("clone").Name).To(Equal(pv.Name))
		const problem = "was not filled from PersistentVolumeClaim original"
		w.AwaitEvent(w.Namespace, berth.ReasonSourceIgnored, problem)
		Expect(before).To(ContainSubstring(pv.Name + ", which is Available"))
		for _, command := range [][]string{{"audit", "--wait=0s"}, {"explain", "claim/clone", "-n", w.Namespace}} {
			out, code := w.Plugin("", command...)
			Expect(out).To(ContainSubstring(problem))
			Expect(code).To(Equal(cli.ExitNo))
		}
		kubectl("annotate", "pvc/clone", berth.AnnotationKeepVolume+"="+pv.Name)
		expectInOrder()
	})
})

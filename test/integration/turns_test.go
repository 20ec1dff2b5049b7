package integration

import (
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// restingClaim makes a claim that has a volume and no pod.
func restingClaim(name string) {
	pod := use(w.NewClaim(name, "1Mi"))
	w.Pod(name)
	w.Remove(pod)
}

func askMove(name, claim string) *berth.VolumeOperation {
	op := &berth.VolumeOperation{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace + "-" + name}}
	op.Spec.Move = &berth.MoveOperation{Namespace: w.Namespace, Claims: []string{claim}}
	w.Make(op)
	return op
}

var _ = Describe("A request that waits", func() {
	var home *sim.Node
	BeforeEach(func() {
		w.DiskPool.Spec.Moves.MaxPerNode = 1
		home = w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
	})

	It("holds nothing if it is a rollback under a budget, lists nothing, says why, and expires", func() {
		options, lists := sim.Quick, atomic.Int32{}
		options.Timeouts.Rollback = 8 * time.Second
		class := classWith()
		runSet()
		restingClaim("other")
		take("monday", setClaim, class)
		manager.Stop()
		own := cluster.Manager(options, func(_ *sim.Process, req *http.Request,
			next http.RoundTripper) (*http.Response, error) {
			if asked := sim.Parse(req); asked.Verb == "list" && asked.Namespace == w.Namespace && asked.Resource == "pods" {
				lists.Add(1)
			}
			return next.RoundTrip(req)
		})
		own.Start()
		DeferCleanup(own.Stop)
		id, pod := w.VolumeID(setClaim), w.Pod("web-0")
		forbidEvictions()
		askRollback("monday")
		w.AwaitEvent(w.Namespace, berth.ReasonWaiting, "pod web-0 cannot be evicted")
		Expect(ledgerOf(home).Spec.Reservations).To(HaveEach(HaveField("Move", BeNil())))
		answersNo(ContainSubstring("its rollback to monday has not ended"), "explain", "claim/"+setClaim)
		awaitRollback("Failed: it was called off after waiting for 8s.*cannot be evicted")
		Expect(lists.Load()).To(BeZero())
		Expect(w.VolumeID(setClaim)).To(Equal(id))
		Expect(w.Pod("web-0").UID).To(Equal(pod.UID))
	})

	It("holds no turn if it is a move under a budget, and lets snapshots be taken", func() {
		class := classWith()
		runSet()
		restingClaim("other")
		addNode(sim.Disks{"/mnt/p": 100})
		budget, first := forbidEvictions(), askMove("first", setClaim)
		says(first, berth.ReasonWaiting, "pod web-0 cannot be evicted")
		answersNo(ContainSubstring("Delete volumeoperation/"+first.Name), "explain", "claim/"+setClaim)
		says(askMove("second", "other"), berth.ReasonDone, "moved to")
		take("meanwhile", setClaim, class)
		w.Delete(budget)
		says(first, berth.ReasonDone, "moved to")
		w.AwaitEvent(w.Namespace, berth.ReasonStopping, "because claim "+setClaim+" is moving to")
	})

	It("is taken after the move if it is a snapshot of a moving volume", func() {
		class := classWith()
		runSet()
		note(setClaim, "monday")
		target := addNode(sim.Disks{"/mnt/p": 100})
		writer, err := os.Create(w.Dir(setClaim) + "/log")
		w.Must(err)
		op := askMove("move", setClaim)
		says(op, berth.ReasonInProgress, "is still open for writing")
		w.Make(w.NewSnapshot("monday", setClaim, class))
		w.AwaitSnapshotError("monday", "^Waiting: claim .* is being moved")
		w.AwaitEvent(w.Namespace, berth.ReasonWaiting, "is being moved")
		w.Must(writer.Close())
		w.Handle("monday")
		snapshotsOn(target, HaveField("Snapshot.Name", "monday"))
		Expect(restored("monday")).To(Equal("monday"))
	})

	It("begins in order of arrival if it is one of many moves, and has a status meanwhile", func() {
		runSet()
		var names []string
		for i := range 6 {
			names = append(names, fmt.Sprint("c", 9-i))
			restingClaim(names[i])
		}
		target := addNode(sim.Disks{"/mnt/p": 100})
		writer, err := os.Create(w.Dir(setClaim) + "/log")
		w.Must(err)
		says(askMove("first", setClaim), berth.ReasonInProgress, "is still open for writing")
		var ops []*berth.VolumeOperation
		for _, name := range names {
			ops = append(ops, askMove(name, name))
		}
		for _, op := range ops {
			says(op, berth.ReasonWaiting, "in its turn")
		}
		w.Must(writer.Close())
		for _, op := range ops {
			says(op, berth.ReasonDone, "moved to")
		}
		var arrived []string
		for _, r := range ledgerOf(target).Spec.Reservations[1:] {
			arrived = append(arrived, r.Claim.Name)
		}
		Expect(arrived).To(Equal(names))
	})
})

// slowToStop has a pod run on after it is told to stop, until the function is called.
func slowToStop(pod *corev1.Pod) (release func()) {
	kubectl("annotate", "pod", pod.Name, "-n", w.Namespace, sim.SlowToStop+"=true")
	return func() { kubectl("annotate", "pod", pod.Name, "-n", w.Namespace, sim.SlowToStop+"-") }
}

var _ = Describe("A snapshot that stops pods", func() {
	var home *sim.Node
	BeforeEach(func() { home = w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0] })
	awaitPhase := func(phase berth.MovePhase) {
		GinkgoHelper()
		ledgerOf(home, func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Spec.Reservations[0].Readers).To(ConsistOf(HaveField("Phase", phase)))
		})
	}

	It("lets them run again at once if its target's node is cut off while they stop", func() {
		class := classWith("consistency", "Stop", "keepOn", "OtherNode")
		runSet()
		pod, target := w.Pod("web-0"), addNode(sim.Disks{"/mnt/p": 100})
		release := slowToStop(pod)
		w.Make(w.NewSnapshot("monday", setClaim, class))
		awaitPhase(berth.MoveStopping)
		w.Must(target.SetDown(true))
		w.AwaitSnapshotError("monday", "^Failed: .*node "+target.Name+" is not ready")
		w.AwaitEvent(w.Namespace, berth.ReasonCopyFailed, "is not ready")
		w.AwaitEvent(w.Namespace, berth.ReasonStopping, "with consistency Stop")
		release()
		w.AwaitGone(pod)
		w.Pod("web-0")
		w.Must(target.SetDown(false))
	})

	It("is undone at once if their budget lets only one of two stop", func() {
		class := classWith("consistency", "Stop")
		set := w.NewStatefulSet("web", 2, w.NewClaim("shared", "10Mi"))
		set.Spec.VolumeClaimTemplates, set.Spec.Template.Spec = nil, w.NewPod("", "shared").Spec
		w.Make(w.NewClaim("shared", "10Mi"), set)
		w.Pod("web-0")
		w.Pod("web-1")
		budget := forbidEvictions()
		w.Make(w.NewSnapshot("monday", "shared", class))
		w.AwaitSnapshotError("monday", "^Waiting: pod web-. cannot be evicted")
		kit.Edit(w.Kit, budget, func(b *policyv1.PodDisruptionBudget) { b.Spec.MinAvailable = new(intstr.FromInt32(1)) })
		w.AwaitSnapshotError("monday", "^Failed: .*cannot all be stopped at once")
		w.Pod("web-0")
		w.Pod("web-1")
	})
})

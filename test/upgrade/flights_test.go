//go:build lab

package upgrade

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
)

type request int

const (
	move request = iota
	rollback
	clone
	snapshot
)

// flight is a request that the release is in the middle of when it is upgraded. Each has a StatefulSet of its name.
type flight struct {
	name    string
	request request
	node    string
	hold    hold
	caught  sighting
	// undone says that the upgrade calls it off. All others finish.
	undone bool

	// What the release gave the StatefulSet's claim, and what was written to it.
	source, pv, bulkSum string
}

// destination is where moves and clones go.
const destination = "node3"

var flights = []*flight{
	{name: "move-copying", request: move, node: "node1", hold: slowData, caught: at("Copying", partial)},
	{name: "move-closing", request: move, node: "node1", hold: noStopping, caught: at("Closing", partial)},
	{name: "move-stopping", request: move, node: "node1", hold: slowPod, caught: at("Stopping", partial)},
	{name: "move-stopped", request: move, node: "node1", hold: noLastPass, caught: at("Stopping", partial)},
	{name: "move-last-pass", request: move, node: island, hold: cutNetwork, caught: at("LastPass", partial), undone: true},
	{name: "move-sealed", request: move, node: "node1", hold: noGiving, caught: at("LastPass", whole), undone: true},
	{name: "move-half-given", request: move, node: "node1", hold: noOpening, caught: at("Given", whole)},
	{name: "move-given", request: move, node: "node1", hold: noDeletingPV, caught: at("Given", committed)},
	{name: "move-swapping", request: move, node: "node1", hold: noCreatingPV, caught: sighting{"Given", committed, true}},

	{name: "back-copying", request: rollback, node: "node3", hold: noClosing, caught: at("Copying", whole)},
	{name: "back-closing", request: rollback, node: "node3", hold: noStopping, caught: at("Closing", whole)},
	{name: "back-stopping", request: rollback, node: "node3", hold: slowPod, caught: at("Stopping", whole)},
	{name: "back-last-pass", request: rollback, node: "node3", hold: noGiving, caught: at("LastPass", whole)},
	{name: "back-given", request: rollback, node: "node3", hold: noDeletingPV, caught: at("Given", committed)},

	{name: "clone-copying", request: clone, node: "node1", hold: slowData, caught: at("Copying", partial)},
	{name: "clone-closing", request: clone, node: "node1", hold: noStopping, caught: at("Closing", partial)},
	{name: "clone-stopping", request: clone, node: "node1", hold: slowPod, caught: at("Stopping", partial)},
	{name: "clone-last-pass", request: clone, node: island, hold: cutNetwork, caught: at("LastPass", partial)},

	{name: "snap-copying", request: snapshot, node: "node1", hold: slowData, caught: at("Copying", partial)},
	{name: "snap-closing", request: snapshot, node: "node3", hold: noStopping, caught: at("Closing", partial)},
	{name: "snap-stopping", request: snapshot, node: "node1", hold: slowPod, caught: at("Stopping", partial)},
	{name: "snap-last-pass", request: snapshot, node: island, hold: cutNetwork, caught: at("LastPass", partial)},
}

func at(phase, target string) sighting { return sighting{phase: phase, target: target} }

func (f *flight) pod() string   { return f.name + "-0" }
func (f *flight) claim() string { return "data-" + f.pod() }

// copyName is that of the claim that gets a clone's or a snapshot's data, and of its pod.
func (f *flight) copyName() string { return f.name + "-copy" }

func (f *flight) copies() bool { return f.request == clone || f.request == snapshot }

// consistency is Stop wherever a phase needs it.
func (f *flight) consistency() berth.Consistency {
	if f.caught.phase == "Copying" {
		return berth.ConsistencyQuiet
	}
	return berth.ConsistencyStop
}

// blocksItsNode is true since the release writes the steps of all of a node's copies together, so that the refusal
// of one is that of all.
func (f *flight) blocksItsNode() bool { return f.copies() && f.hold == noStopping }

// diarist notes each start and stop in its volume, so a copy that missed a pod's last write has two starts in a row.
const diarist = `trap 'while [ -e ` + lingerFile + ` ]; do sleep 1; done; echo stop >>/data/diary; exit' TERM
echo start >>/data/diary; sleep 9999 & wait`

// policy holds the objects of the admission policy.
var policy []client.Object

// takeOff has the release begin every flight, and leaves each at its phase.
func takeOff() {
	slowCopies()
	each(flights, (*flight).startSet)
	each(flights, (*flight).fillVolume)
	each(flights, (*flight).prepareRollback)
	policy = refuseWrites()

	first := slices.DeleteFunc(slices.Clone(flights), (*flight).blocksItsNode)
	each(first, (*flight).ask)
	awaitSightings(heldBy(cutNetwork), func(*flight) sighting { return at("Stopping", partial) })
	awaitCaught(slices.DeleteFunc(slices.Clone(first), func(f *flight) bool { return f.hold == cutNetwork }))
	cutIsland()
	letGo(cutNetwork)
	awaitCaught(first)

	for _, f := range flights {
		if f.blocksItsNode() {
			f.ask()
			awaitCaught([]*flight{f})
		}
	}
}

func each(some []*flight, do func(*flight)) {
	for _, f := range some {
		do(f)
	}
}

func awaitCaught(some []*flight) { awaitSightings(some, func(f *flight) sighting { return f.caught }) }

func awaitSightings(some []*flight, want func(*flight) sighting) {
	GinkgoHelper()
	k.Soon(func(g Gomega) {
		seen := sight()
		var astray []string
		for _, f := range some {
			if seen[f] != want(f) {
				astray = append(astray, fmt.Sprintf("%s is at %+v, not %+v", f.name, seen[f], want(f)))
			}
		}
		g.Expect(astray).To(BeEmpty())
	})
}

func (f *flight) startSet() {
	set := k.NewStatefulSet(f.name, 1, flightClaim("data"))
	pod := &set.Spec.Template.Spec
	pod.Affinity, pod.Containers[0].Command = kit.Prefer(l.Node(f.node).Hostname()), []string{"sh", "-c", diarist}
	pod.TerminationGracePeriodSeconds = new(int64(shortGrace))
	if f.lingers() && !f.deletesItsPod() {
		pod.TerminationGracePeriodSeconds = new(int64(longGrace))
	}
	k.Make(set)
}

func (f *flight) lingers() bool { return f.hold == slowPod || f.hold == cutNetwork }

// deletesItsPod gives the pod its long grace in a deletion. A move that has not seen a pod end waits out the grace in
// the pod's spec, which would here be minutes.
func (f *flight) deletesItsPod() bool { return f.request == move && f.hold == slowPod }

func flightClaim(name string, annotations ...string) *corev1.PersistentVolumeClaim {
	return k.NewClaim(name, fmt.Sprint(bulkMebibytes+1, "Mi"),
		append(annotations, berth.AnnotationPathMatch, steadyDisk)...)
}

func (f *flight) fillVolume() {
	Expect(k.Pod(f.pod()).Spec.NodeName).To(Equal(f.node))
	bytes := 1 << 10
	if f.hold == slowData {
		bytes = bulkMebibytes << 20
	}
	script := fmt.Sprintf("echo %s >/data/canary; head -c %d /dev/urandom >/data/bulk", f.claim(), bytes)
	if f.lingers() {
		script += "; touch " + lingerFile
	}
	f.bulkSum = in(f.pod(), script+"; md5sum </data/bulk")
	f.source, f.pv = k.VolumeID(f.claim()), k.PV(f.claim()).Name
	if f.request == rollback {
		k.Make(k.NewSnapshot(f.name, f.claim(), k.NewSnapshotClass("class").Name))
	}
}

func (f *flight) prepareRollback() {
	if f.request == rollback {
		k.Snapshot(f.name)
		in(f.pod(), "touch /data/after-snapshot")
	}
}

func (f *flight) ask() {
	if f.deletesItsPod() {
		k.Must(k.Client.Delete(ctx, k.Pod(f.pod()), client.GracePeriodSeconds(longGrace)))
	}
	switch f.request {
	case move:
		k.Make(&berth.VolumeOperation{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Spec: berth.VolumeOperationSpec{
			Move: &berth.MoveOperation{Namespace: namespace, Claims: []string{f.claim()}, ToNode: destination},
		}})
	case rollback:
		kubectl("annotate", "pvc", f.claim(), berth.AnnotationRollbackTo+"="+f.name)
	case clone:
		pod := k.NewPod(f.copyName(), f.copyName())
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: l.Node(destination).Hostname()}
		k.Make(kit.CloneOf(f.claim(), flightClaim(f.copyName(), berth.AnnotationConsistency, string(f.consistency()))), pod)
	case snapshot:
		// Once the network is cut, a target on the island would never catch up.
		keepOn := berth.KeepNearest
		if f.hold == cutNetwork || f.hold == slowData {
			keepOn = berth.KeepOtherNode
		}
		class := k.NewSnapshotClass(f.name,
			berth.ParameterConsistency, string(f.consistency()), berth.ParameterKeepOn, string(keepOn))
		k.Make(class, k.NewSnapshot(f.name, f.claim(), class.Name))
	}
}

// endHolds follows the upgrade of the manager. No pod may then stay stopped, though the agents are still old.
func endHolds() {
	k.Delete(policy...)
	joinIsland()
	letGo(slowPod)
	freeCopies()
	each(flights, func(f *flight) {
		By("waiting for the pod of " + f.name + " to run under the old agents")
		k.Soon(func(g Gomega) {
			// The pod may be stopped once more between the look and the write.
			_, err := l.Kubectl(ctx, "exec", "-n", namespace, k.Pod(f.pod()).Name, "--", "touch", "/data/under-old-agents")
			g.Expect(err).NotTo(HaveOccurred())
		})
	})
}

// land follows the upgrade of the agents.
func land() {
	each(flights, func(f *flight) {
		By("waiting for the end of " + f.name)
		f.awaitEnd()
	})
	each(flights, func(f *flight) {
		By("reading what " + f.name + " has left")
		f.expectWholeVolume()
		if f.copies() {
			f.expectTrueCopy()
		}
	})
	expectNoLeak()
}

func (f *flight) awaitEnd() {
	switch f.request {
	case move:
		outcome := berth.ReasonDone
		if f.undone {
			outcome = berth.ReasonAborted
		}
		op := kit.Await(k, "/"+f.name, func(g Gomega, op *berth.VolumeOperation) {
			g.Expect(op.Status.CompletionTime).NotTo(BeNil(), "%+v", op.Status)
		})
		Expect(meta.FindStatusCondition(op.Status.Conditions, berth.ConditionComplete)).To(HaveField("Reason", outcome))
	case rollback:
		kit.Await(k, f.claim(), func(g Gomega, c *corev1.PersistentVolumeClaim) {
			g.Expect(c.Annotations[berth.AnnotationRollbackStatus]).To(HavePrefix(f.name + " " + berth.PrefixDone))
		})
	case clone:
		k.Claim(f.copyName())
	case snapshot:
		k.Snapshot(f.name)
		k.Make(kit.FromSnapshot(f.name, flightClaim(f.copyName())), k.NewPod(f.copyName(), f.copyName()))
	}
}

// read checks the files that never change in a pod's folder, and returns the diary and the names of all.
func (f *flight) read(pod, folder string) (diary string, files []string) {
	GinkgoHelper()
	lines := strings.Split(in(pod, "cd "+folder+"; cat canary; md5sum <bulk; echo $(cat diary); ls"), "\n")
	Expect(lines[:2]).To(HaveExactElements(f.claim(), f.bulkSum))
	return lines[2], lines[3:]
}

func (f *flight) expectWholeVolume() {
	home, sameVolume := f.node, f.copies() || f.undone
	if f.request == move && !f.undone {
		home = destination
	}
	diary, files := f.read(f.pod(), "/data")
	Expect(k.Pod(f.pod()).Spec.NodeName).To(Equal(home))
	unchanged := k.VolumeID(f.claim()) == f.source
	Expect(unchanged).To(Equal(sameVolume), "whether the claim has the volume that it had")
	if f.request == rollback {
		// The snapshot is of the pod's first run.
		Expect(diary).To(Equal("start start"))
		Expect(files).NotTo(ContainElement("after-snapshot"))
		return
	}
	Expect(diary).To(MatchRegexp(`^(start stop )*start$`))
	Expect(files).To(ContainElement("under-old-agents"))
}

func (f *flight) expectTrueCopy() {
	diary, _ := f.read(f.copyName(), "/"+f.copyName())
	if f.consistency() == berth.ConsistencyStop {
		Expect(diary).To(MatchRegexp(`^(start stop )*start stop$`))
	} else {
		Expect(diary).To(Equal("start"))
	}
}

// expectNoLeak waits until each flight's claims have one reservation that is not on its way out, and no mark is left.
func expectNoLeak() {
	k.Soon(func(g Gomega) {
		var ledgers berth.DiskLedgerList
		g.Expect(k.Client.List(ctx, &ledgers)).To(Succeed())
		kept := map[string][]berth.Reservation{}
		for _, ledger := range ledgers.Items {
			for _, r := range ledger.Spec.Reservations {
				if r.State != berth.Released {
					kept[r.Holder()] = append(kept[r.Holder()], r)
				}
			}
		}
		atRest := And(HaveField("State", berth.Committed), HaveField("Move", BeNil()), HaveField("Readers", BeEmpty()))
		for _, f := range flights {
			holders := []string{f.claim()}
			if f.copies() {
				holders = append(holders, f.copyName())
			}
			if f.request == snapshot || f.request == rollback {
				holders = append(holders, "snapshot/"+f.name)
			}
			for _, holder := range holders {
				g.Expect(kept[namespace+"/"+holder]).To(ConsistOf(atRest), holder)
			}
			g.Expect(k.Claim(f.claim()).Labels).NotTo(HaveKey(berth.LabelMoving))
			g.Expect(k.PV(f.claim()).Annotations).NotTo(HaveKey(berth.AnnotationLeaving))
			g.Expect(k.Pod(f.pod()).Finalizers).To(BeEmpty())
		}
	})
}

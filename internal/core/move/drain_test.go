package move

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
)

// drain takes one step of a drain of a, and returns the moves that it starts.
func (s *scene) drain(started ...*berth.VolumeOperation) (moves []*berth.VolumeOperation) {
	if s.op.Spec.Drain == nil {
		s.ask(berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: "a"}})
		s.drain()
	}
	w := &World{Cluster: s.observed(), UID: "op", Operation: s.op, Has: ReadCluster, Uninstalling: s.uninstalling}
	step := Drain(w, started, s.options())
	for _, action := range step.Actions {
		if create, ok := action.(plan.CreateOperation); ok {
			moves = append(moves, create.Operation)
		}
		s.apply(action)
	}
	s.op.Status = step.Status
	return moves
}

func TestADrainPlansEachMoveInTheRoomThatTheOthersLeave(t *testing.T) {
	g, s := NewWithT(t), newScene(withLog, secondDisk, func(s *scene) {
		s.addVolume("b", "there", 35)
		s.addVolume("a", "large", 40)
		s.addVolume("a", "medium", 30)
	})
	plan, err := s.observed().PlanDrain(&berth.NodeDisks{Node: "a"})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(plan.Moves).To(HaveExactElements(
		HaveField("Ask.Claims", ConsistOf("large")), HaveField("Ask.Claims", ConsistOf("data", "log")),
	))
	g.Expect(plan.Stuck).To(ConsistOf(HavePrefix("ns/medium: no node has room")))

	plan, err = s.observed().PlanDrain(&berth.NodeDisks{Node: "a", Disk: "/mnt/1"})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(plan.Moves).To(And(HaveLen(3), HaveEach(HaveField("Ask.ToNode", berth.NodeName("a")))))
}

func TestADrainCordonsFirstAndKeepsToMaxPerNode(t *testing.T) {
	g, s := NewWithT(t), newScene(func(s *scene) { s.addVolume("a", "second", 5); s.addVolume("a", "third", 1) })
	started := s.drain()
	g.Expect(s.ledgers["a"].Spec.Cordons).To(ConsistOf("a1"))
	g.Expect(started).To(HaveLen(2))
	g.Expect(s.drain(started...)).To(BeEmpty())

	for _, op := range started {
		op.Status = operation.Fail(op, s.now, fmt.Errorf("%s broke", op.Spec.Move.Claims[0]))
	}
	last := s.drain(started...)
	g.Expect(last).To(ConsistOf(HaveField("Spec.Move.Claims", ConsistOf("third"))), "a failed move is not tried again")
	operation.Finish(&last[0].Status, last[0], s.now, berth.ReasonDone, "")
	s.ledgers["a"].Spec.Reservations[2].State = berth.Released
	s.drain(append(started, last...)...)
	g.Expect(operation.Message(s.op)).To(Equal(
		"a cannot be pulled, and stays cordoned. Volumes left: 2. ns/data: data broke; ns/second: second broke"))
}

func TestWhetherADrainedDiskCanBePulled(t *testing.T) {
	for says, change := range map[string]func(*scene){
		"can be pulled, and has no trash": func(s *scene) { s.addNode("a") },
		"but 10Mi of orphans":             func(s *scene) { s.ledgers["a"].Spec.Reservations = nil },
		"has no claim; restore it":        func(s *scene) { clear(s.Claims) },
		"volumes left: 1":                 func(s *scene) { s.source().State = berth.Reserved },
		"waiting for the agent on a":      func(s *scene) { s.ledgers["a"].Status = berth.DiskLedgerStatus{} },
		"volumes left: 0": func(s *scene) {
			s.source().State, s.source().Release = berth.Released, &berth.Release{Action: berth.ActionEraseIfEmpty}
		},
		"there is no ledger for a": func(s *scene) { delete(s.ledgers, "a") },
		"which a read-only disk cannot erase": func(s *scene) {
			s.source().State, s.source().Release = berth.Released, &berth.Release{Action: berth.ActionTrash}
			s.ledgers["a"].Status.Disks[0].State = berth.DiskReadOnly
		},
		"can be pulled. It still has 10Mi of trash": func(s *scene) {
			s.source().State, s.source().Release = berth.Released, &berth.Release{Action: berth.ActionTrash}
		},
	} {
		g, s := NewWithT(t), newScene(change)
		g.Expect(s.drain()).To(BeEmpty())
		g.Expect(operation.Message(s.op)).To(ContainSubstring(says))
	}
}

func TestWhatBerthAsksForByItself(t *testing.T) {
	annotated := func(s *scene) { s.nodes["a"].Annotations = map[string]string{berth.AnnotationDrain: "true"} }
	asking := func(mebibytes int64) func(*scene) {
		return func(s *scene) { s.claim().Spec.Resources.Requests = storage(mebibytes) }
	}
	byMoving := func(s *scene) { s.pool.Spec.Growth = berth.GrowthMove }
	running := func(s *scene) { s.op.Name = "drain-node-a" }
	failed := func(ago time.Duration) func(*scene) {
		return func(s *scene) { s.op.Status = operation.Fail(s.op, s.now.Add(-ago), ErrMoving) }
	}
	for name, c := range map[string]struct {
		given changes
		want  string
	}{
		"nothing":                   {nil, ""},
		"an annotation":             {changes{annotated}, "create drain-node-a"},
		"one that is followed":      {changes{annotated, running}, ""},
		"one that is removed":       {changes{running}, "delete drain-node-a"},
		"a drain that just failed":  {changes{annotated, running, failed(time.Second)}, ""},
		"one that failed long ago":  {changes{annotated, running, failed(time.Hour)}, "delete drain-node-a"},
		"a growth that fits":        {changes{byMoving, asking(100)}, ""},
		"one that does not":         {changes{byMoving, asking(101)}, "create grow-v-00000000000000000001"},
		"the same, in another pool": {changes{asking(101)}, ""},
	} {
		s, got := newScene(c.given...), ""
		existing := func(name string) *berth.VolumeOperation {
			return map[string]*berth.VolumeOperation{s.op.Name: s.op}[name]
		}
		actions, _ := s.observed().Automatic(s.Fleet[0], existing, s.options())
		for _, action := range actions {
			switch a := action.(type) {
			case plan.CreateOperation:
				got += "create " + a.Operation.Name
			case plan.DeleteOperation:
				got += "delete " + a.Operation.Name
			}
		}
		NewWithT(t).Expect(got).To(Equal(c.want), name)
	}
}

// pulledInto puts a's disk into another node, at /mnt/9.
func pulledInto(node string) func(*scene) {
	return func(s *scene) {
		disk, status := *s.disk(0), &s.ledgers[node].Status
		disk.Path, s.disk(0).State = "/mnt/9", berth.DiskMissing
		status.Disks, status.Volumes = append(status.Disks, disk), append(status.Volumes, s.ledgers["a"].Status.Volumes...)
		s.ask(berth.VolumeOperationSpec{Relocate: &berth.NodeDisks{Node: berth.NodeName(node)}})
	}
}

func TestARelocationTakesTheFolderOverAndReleasesNothing(t *testing.T) {
	for crash := range 15 {
		g, s := NewWithT(t), newScene(pulledInto("b"))
		old := s.source().ID
		for left := crash; left > 0; {
			left = s.round(g, left)
		}
		s.finish(g)
		g.Expect(s.home("data")).To(Equal("b:/mnt/9"))
		g.Expect(s.ledgers["a"].Spec.Reservations).To(BeEmpty())
		g.Expect(s.ledgers["b"].Spec.Reservations).To(ConsistOf(And(
			HaveField("RestoreFrom", old), HaveField("State", berth.Committed), HaveField("Bytes", 10*bytesize.Mi),
		)))
		g.Expect(s.Pods).To(ConsistOf(HaveField("Spec.NodeName", "b")))
	}
}

func TestWhatARelocationRefuses(t *testing.T) {
	for says, change := range map[string]func(*scene){
		"so one is a copy":            func(s *scene) { s.disk(0).State = berth.DiskHealthy },
		"no disk whose volumes":       func(s *scene) { s.ledgers["b"].Status.Volumes = nil },
		"is being moved already":      func(s *scene) { s.source().Move = &berth.Move{} },
		"has no volume yet":           func(s *scene) { s.source().State = berth.Reserved },
		"has no PersistentVolume yet": func(s *scene) { clear(s.PVs) },
		`is in pool "other"`:          func(s *scene) { s.ledgers["b"].Status.Disks[1].Pool = "other" },
		"no policy":                   func(s *scene) { s.Unguarded = "no policy" },
	} {
		g, s := NewWithT(t), newScene(pulledInto("b"), change)
		step := s.decide(g)
		g.Expect(step.Actions).To(BeEmpty())
		g.Expect(step.Status.Conditions).To(ContainElement(HaveField("Message", ContainSubstring(says))))
	}
}

func TestARelocationDoesNotGoBackByItself(t *testing.T) {
	for state, home := range map[berth.VolumeState]string{
		berth.VolumeFilling: "a:/mnt/1", berth.VolumeFailed: "a:/mnt/1", berth.VolumeLost: "b:/mnt/9",
	} {
		g, s := NewWithT(t), newScene(pulledInto("b"))
		s.round(g, unlimited)
		s.down["b"], s.now = true, s.now.Add(time.Hour)
		s.ledgers["b"].Status.Volumes[1].State = state
		s.round(g, unlimited)
		g.Expect(s.ledgers["b"].Spec.Reservations).To(ConsistOf(HaveField("Release", BeNil())))
		g.Expect(s.home("data")).To(Equal(home))
	}
}

func TestADatasetWithNoCapacityMovesNoVolumeThatGrows(t *testing.T) {
	for filesystem, want := range map[string]bool{"xfs": true, "zfs": false} {
		s := newScene()
		s.pool.Spec.Growth, s.claim().Spec.Resources.Requests = berth.GrowthMove, storage(200)
		s.disk(0).Labels = map[string]string{berth.LabelFilesystem: filesystem}
		c := s.observed()
		NewWithT(t).Expect(c.outgrown(c.Fleet[0], s.source())).To(Equal(want), filesystem)
	}
}

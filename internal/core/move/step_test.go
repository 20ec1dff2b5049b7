package move

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
)

func TestAMoveEndsAtItsTargetWhereverTheManagerCrashes(t *testing.T) {
	for name, c := range map[string]struct {
		given changes
		home  string
	}{
		"to another node": {nil, "b:/mnt/1"},
		"to another disk": {changes{secondDisk}, "a:/mnt/2"},
		"of two volumes":  {changes{withLog}, "b:/mnt/1"},
		"with no pod":     {changes{noPods}, "b:/mnt/1"},
	} {
		for crash := range 45 {
			t.Run(fmt.Sprint(name, "/", crash), func(t *testing.T) {
				g, s := NewWithT(t), newScene(c.given...)
				for left := crash; left > 0; {
					left = s.round(g, left)
				}
				s.finish(g)
				g.Expect(operation.Succeeded(s.op)).To(BeTrue(), operation.Message(s.op))
				for _, claim := range s.Claims {
					g.Expect(s.home(claim.Name)).To(Equal(c.home))
				}
				g.Expect(s.source().Release).To(And(
					HaveField("Action", berth.ActionTrash), HaveField("Cause", berth.CauseMoved),
					HaveField("EraseAt.Time", BeTemporally(">=", s.source().Since.Add(time.Hour))),
				))
			})
		}
	}
}

// loseLedger makes a node's ledger anew, with what its PersistentVolumes say.
func loseLedger(node string) func(*scene) {
	return func(s *scene) {
		l := s.ledgers[node]
		l.CreationTimestamp = metav1.NewTime(s.now)
		l.Spec.Reservations = slices.DeleteFunc(l.Spec.Reservations, func(r berth.Reservation) bool {
			return s.pv() == nil || s.pv().Annotations[berth.AnnotationVolumeID] != string(r.ID)
		})
		for i := range l.Spec.Reservations {
			r := &l.Spec.Reservations[i]
			if marked := s.pv().Annotations[berth.AnnotationLeaving] != ""; marked {
				r.Move = &berth.Move{Passage: r.Move.Passage, Phase: berth.MoveGiven}
			} else {
				r.Move = nil
			}
		}
	}
}

func TestAMoveLeavesOneHomeWhateverGoesAtAnyStep(t *testing.T) {
	for name, mishap := range map[string]func(*scene){
		"the operation": cancel, "the source's ledger": loseLedger("a"), "the target's ledger": loseLedger("b"),
		"the target node": func(s *scene) { notReady("b")(s); s.down["b"] = true },
	} {
		for writes := 1; writes < 35; writes++ {
			t.Run(fmt.Sprint(name, "/", writes), func(t *testing.T) {
				g, s := NewWithT(t), newScene()
				for left := writes; left > 0; {
					left = s.round(g, left)
				}
				mishap(s)
				s.idle = time.Hour
				if s.down["b"] {
					s.round(g, unlimited)
					s.nodes["b"] = nil
				}
				s.finish(g)
				home := s.observed().volumeOf(s.claim())
				g.Expect(home.Reservation).NotTo(BeNil())
				g.Expect(s.pv().Annotations).To(HaveKeyWithValue(berth.AnnotationVolumeID, string(home.ID)))
			})
		}
	}
}

func TestWhyAMoveIsUndone(t *testing.T) {
	const copying, closing, lastPass, given = berth.MoveCopying, berth.MoveClosing, berth.MoveLastPass, berth.MoveGiven
	for says, c := range map[string]struct {
		at     berth.MovePhase
		change func(*scene)
	}{
		"claim ns/data was deleted":  {lastPass, func(s *scene) { s.claim().DeletionTimestamp = &metav1.Time{} }},
		"PersistentVolume of claim":  {lastPass, func(s *scene) { s.pv().DeletionTimestamp = &metav1.Time{} }},
		"borrows is needed":          {copying, func(s *scene) { s.source().Revoked = true }},
		"node b is not ready":        {closing, notReady("b")},
		"node a is gone":             {copying, func(s *scene) { s.nodes["a"] = nil }},
		"no longer on its disk":      {copying, func(s *scene) { s.report("a").State = berth.VolumeLost }},
		`read from /mnt/1 on a: "x"`: {copying, func(s *scene) { s.report("a").Copy.Failure = `"x"` }},
		"written to /mnt/1 on b":     {lastPass, func(s *scene) { s.report("b").Copy.Failure = "full" }},
		"longer than maxStop":        {lastPass, func(s *scene) { s.now = s.now.Add(time.Hour) }},
		"gets no shorter":            {copying, func(s *scene) { s.report("a").Copy.PassMilliseconds = 3_600_000 }},
		"is now used together":       {copying, func(s *scene) { s.addVolume("a", "x", 1); s.addPod("p", "a", "data", "x") }},
		"is cordoned":                {copying, func(s *scene) { s.nodes["b"].Spec.Unschedulable = true }},
		"no policy":                  {copying, func(s *scene) { s.Unguarded = "no policy" }},
		"has no controller":          {closing, func(s *scene) { s.addPod("bare", "a", "data").OwnerReferences = nil }},
		"could not be opened":        {given, func(s *scene) { s.report("b").State = berth.VolumeFailed }},
		"has lost the mark":          {given, func(s *scene) { delete(s.pv().Annotations, berth.AnnotationLeaving) }},
		"did not open the target": {given, func(s *scene) {
			s.report("b").State, s.now = berth.VolumeFilling, s.now.Add(2*answer)
		}},
		"no progress for 10m0s: no route": {copying, func(s *scene) {
			s.report("a").Copy.CaughtUp, s.report("b").Copy.Waiting, s.idle = false, "no route", time.Hour
		}},
	} {
		t.Run(says, func(t *testing.T) {
			g := NewWithT(t)
			s := newScene().until(g, c.at)
			c.change(s)
			s.finish(g)
			g.Expect(operation.Message(s.op)).To(And(ContainSubstring(says), HaveSuffix("The data stays on /mnt/1 on a")))
			g.Expect(s.home("data")).To(Equal("a:/mnt/1"))
			g.Expect(s.source().State).To(Equal(berth.Committed))
			g.Expect(s.ledgers["b"].Spec.Reservations).To(ConsistOf(HaveField("Release.Cause", berth.CauseMoveUndone)))
		})
	}
}

func TestWhatAMoveWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		at     berth.MovePhase
		change func(*scene)
	}{
		"the passes":              {berth.MoveCopying, func(s *scene) { s.report("a").Copy.CaughtUp = false }},
		"a report of this move":   {berth.MoveCopying, func(s *scene) { s.report("a").Copy.To = "earlier" }},
		"the budget":              {berth.MoveCopying, func(s *scene) { s.denied = "the budget" }},
		"the target's agent":      {berth.MoveCopying, func(s *scene) { s.down["b"] = true }},
		"a pod that has vanished": {berth.MoveCopying, noPods},
		"the source to close":     {berth.MoveClosing, func(s *scene) { s.report("a").Copy.Token = "earlier" }},
		"the pod to end":          {berth.MoveStopping, func(s *scene) { s.Pods[0].Status.Phase = corev1.PodRunning }},
		"a force-deleted pod":     {berth.MoveStopping, noPods},
		"the kubelet's own word":  {berth.MoveStopping, notReady("a")},
		"a copy under this token": {berth.MoveLastPass, func(s *scene) { s.report("b").Copy.Token = "earlier" }},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := newScene().until(g, c.at)
			c.change(s)
			for range 3 {
				for _, action := range s.decide(g).Actions {
					s.apply(action)
				}
			}
			g.Expect(s.source().Move).To(HaveField("Phase", c.at))
		})
	}
}

func TestTheClusterIsReadLastBeforeTheStopAndNotWhileTheBudgetSaysNo(t *testing.T) {
	for denied, want := range map[string][]Readings{
		"":           {ReadPods, ReadEvictions, ReadCluster},
		"the budget": {ReadPods, ReadEvictions},
	} {
		g := NewWithT(t)
		s := newScene().until(g, berth.MoveCopying)
		s.denied = denied
		_, asked := s.decideAsking(g)
		g.Expect(asked).To(Equal(want))
	}
}

func TestAFailedEvictionOpensTheSourceAndGoesOn(t *testing.T) {
	g := NewWithT(t)
	s := newScene().until(g, berth.MoveClosing)
	first := s.source().Move.Token
	s.denied = "the budget"
	s.until(g, berth.MoveCopying)
	s.round(g, unlimited)
	g.Expect(s.Pods[0].Annotations[berth.AnnotationStoppedBy]).To(BeEmpty())
	s.denied = ""
	g.Expect(s.until(g, berth.MoveClosing).source().Move.Token).NotTo(BeElementOf("", first))
	s.finish(g)
	g.Expect(operation.Message(s.op)).To(ContainSubstring("the pod was stopped for"))
}

func TestAMoveFollowsAnAgentThatRestarts(t *testing.T) {
	g := NewWithT(t)
	s := newScene().until(g, berth.MoveCopying)
	s.ledgers["a"].Status.Copier.Fingerprint, s.ledgers["b"].Status.Copier.Fingerprint = "new a", "new b"
	s.round(g, unlimited)
	g.Expect(s.source().Move.Peer.Fingerprint).To(Equal("new b"))
	g.Expect(s.ledgers["b"].Spec.Reservations[0].Move.Peer.Fingerprint).To(Equal("new a"))
}

func TestAnUndoneCopyIsTrashedOnlyWhileItsSourceIsInSight(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scene)
		want   berth.ReleaseAction
	}{
		"all is well":       {func(*scene) {}, berth.ActionTrash},
		"its node is down":  {notReady("a"), berth.ActionEraseIfEmpty},
		"its disk has gone": {func(s *scene) { s.disk(0).State = berth.DiskMissing }, berth.ActionEraseIfEmpty},
		"it is lost":        {func(s *scene) { s.report("a").State = berth.VolumeLost }, berth.ActionEraseIfEmpty},
		"its ledger is new": {loseLedger("a"), berth.ActionEraseIfEmpty},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := newScene().until(g, berth.MoveLastPass)
			c.change(s)
			cancel(s)
			s.round(g, unlimited)
			g.Expect(s.ledgers["b"].Spec.Reservations[0].Release).To(HaveField("Action", c.want))
		})
	}
}

func TestShadowsNeedSpareRoomOnXFS(t *testing.T) {
	xfs := func(s *scene) {
		s.disk(0).Labels, s.disk(0).Enforcement = map[string]string{berth.LabelFilesystem: "xfs"}, berth.EnforcementReport
	}
	for name, c := range map[string]struct {
		given changes
		want  int64
	}{
		"XFS":            {changes{xfs}, 10 << 20},
		"ext4":           {nil, 0},
		"nearly full":    {changes{xfs, func(s *scene) { s.addVolume("a", "other", 75) }}, 0},
		"lent":           {changes{xfs, func(s *scene) { s.disk(0).OversubscriptionPercent = 10 }}, 0},
		"one filesystem": {changes{xfs, secondDisk, func(s *scene) { s.disk(1).Filesystem = "a1" }}, 0},
	} {
		g := NewWithT(t)
		g.Expect(newScene(c.given...).until(g, berth.MoveCopying).source().Move.ShadowBytes).To(Equal(c.want), name)
	}
}

func TestAMoveWaitsForItsTurn(t *testing.T) {
	g := NewWithT(t)
	s := newScene(func(s *scene) {
		s.pool.Spec.Moves.MaxPerNode = 1
		s.addVolume("b", "other", 1)
		s.ledgers["b"].Spec.Reservations[0].Move = &berth.Move{Passage: berth.Passage{Operation: "another"}}
	})
	s.round(g, unlimited)
	g.Expect(operation.Message(s.op)).To(Equal("b is in as many moves as maxPerNode (1) allows"))
	g.Expect(s.source().Move).To(BeNil())
}

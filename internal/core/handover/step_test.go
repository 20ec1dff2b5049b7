package handover_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/test/stage"
)

func TestAMoveEndsAtItsTargetWhereverTheManagerCrashes(t *testing.T) {
	for name, c := range map[string]struct {
		given stage.Changes
		home  string
	}{
		"to another node": {nil, "b:/mnt/1"},
		"to another disk": {stage.Changes{stage.SecondDisk}, "a:/mnt/2"},
		"of two volumes":  {stage.Changes{stage.WithLog}, "b:/mnt/1"},
		"with no pod":     {stage.Changes{stage.NoPods}, "b:/mnt/1"},
	} {
		for crash := range 45 {
			t.Run(fmt.Sprint(name, "/", crash), func(t *testing.T) {
				g, s := NewWithT(t), stage.New(c.given...)
				for left := crash; left > 0; {
					left = s.Round(g, left)
				}
				s.Finish(g)
				g.Expect(operation.Succeeded(s.Op)).To(BeTrue(), operation.Message(s.Op))
				for _, claim := range s.Claims {
					g.Expect(s.Home(claim.Name)).To(Equal(c.home))
				}
				g.Expect(s.Source().Release).To(And(
					HaveField("Action", berth.ActionTrash), HaveField("Cause", berth.CauseMoved),
					HaveField("EraseAt.Time", BeTemporally(">=", s.Source().Since.Add(time.Hour))),
				))
			})
		}
	}
}

// loseLedger makes a node's ledger anew, with what its PersistentVolumes say.
func loseLedger(node string) func(*stage.Scene) {
	return func(s *stage.Scene) {
		l := s.Ledgers[node]
		l.CreationTimestamp = metav1.NewTime(s.Now)
		l.Spec.Reservations = slices.DeleteFunc(l.Spec.Reservations, func(r berth.Reservation) bool {
			return s.PV() == nil || s.PV().Annotations[berth.AnnotationVolumeID] != string(r.ID)
		})
		for i := range l.Spec.Reservations {
			r := &l.Spec.Reservations[i]
			if marked := s.PV().Annotations[berth.AnnotationLeaving] != ""; marked {
				r.Move = &berth.Move{Passage: r.Move.Passage, Stop: berth.Stop{Phase: berth.MoveGiven}}
			} else {
				r.Move = nil
			}
		}
	}
}

func TestAMoveLeavesOneHomeWhateverGoesAtAnyStep(t *testing.T) {
	for name, mishap := range map[string]func(*stage.Scene){
		"the operation": stage.Cancel, "the source's ledger": loseLedger("a"), "the target's ledger": loseLedger("b"),
		"the target node": func(s *stage.Scene) { stage.NotReady("b")(s); s.Down["b"] = true },
	} {
		for writes := 1; writes < 35; writes++ {
			t.Run(fmt.Sprint(name, "/", writes), func(t *testing.T) {
				g, s := NewWithT(t), stage.New()
				for left := writes; left > 0; {
					left = s.Round(g, left)
				}
				mishap(s)
				if s.Down["b"] {
					s.Round(g, stage.Unlimited)
					s.Nodes["b"] = nil
				}
				s.Finish(g)
				committed := func(r *berth.Reservation) bool { return r.State == berth.Committed }
				homes := cluster.Reservations(s.Observed().Fleet, committed)
				g.Expect(homes).To(HaveLen(1))
				g.Expect(s.PV().Annotations).To(HaveKeyWithValue(berth.AnnotationVolumeID, string(homes[0].ID)))
			})
		}
	}
}

func TestAMoveDeletesAMisplacedPodUnlessTheVolumeHasMovedOn(t *testing.T) {
	for movedOn, deletions := range map[bool]int{false: 1, true: 0} {
		g, s := NewWithT(t), stage.New(stage.NoPods)
		s.Finish(g)
		s.Op.Status.Conditions, s.Op.Status.CompletionTime = nil, nil
		s.AddPod("web", "a", "data").Status = corev1.PodStatus{Phase: corev1.PodPending}
		if movedOn {
			s.Op.Status.Move.Volumes[0].To.Volume = "v-earlier"
		}
		g.Expect(plan.All[plan.DeletePod](s.Decide(g).Actions)).To(HaveLen(deletions), "moved on: %t", movedOn)
	}
}

func TestAMoveLeavesNoVolumeOfItsPodBehindThatIsStillBeingMade(t *testing.T) {
	for name, unmake := range map[string]func(*berth.Reservation){
		"by its agent":   func(r *berth.Reservation) { r.State = berth.Reserved },
		"by a populator": func(r *berth.Reservation) { r.Populates, r.Claim = r.Claim.UID, berth.ClaimRef{UID: "own"} },
	} {
		g := NewWithT(t)
		s := stage.New().Until(g, berth.MoveCopying)
		s.AddVolume("a", "x", 1).Spec.VolumeName = ""
		delete(s.PVs, "pvc-x")
		unmake(&s.Ledgers["a"].Spec.Reservations[1])
		s.AddPod("p", "", "data", "x")
		for range stage.Enough {
			s.Round(g, stage.Unlimited)
		}
		g.Expect(operation.Message(s.Op)).To(ContainSubstring("ns/x is used together with it, and is still being"), name)
		g.Expect(s.Home("data")).To(Equal("a:/mnt/1"))
	}
}

func TestWhyAMoveIsUndone(t *testing.T) {
	const copying, closing, lastPass, given = berth.MoveCopying, berth.MoveClosing, berth.MoveLastPass, berth.MoveGiven
	for says, c := range map[string]struct {
		at     berth.MovePhase
		change func(*stage.Scene)
	}{
		"claim ns/data was deleted":     {lastPass, func(s *stage.Scene) { s.Claim().DeletionTimestamp = &metav1.Time{} }},
		"PersistentVolume of claim":     {lastPass, func(s *stage.Scene) { s.PV().DeletionTimestamp = &metav1.Time{} }},
		"borrows is needed":             {copying, func(s *stage.Scene) { s.Source().Revoked = true }},
		"node b is not ready":           {closing, stage.NotReady("b")},
		"node a is gone":                {copying, func(s *stage.Scene) { s.Nodes["a"] = nil }},
		"no longer on its disk":         {copying, func(s *stage.Scene) { s.Report("a").State = berth.VolumeLost }},
		`reading from /mnt/1 on a: "x"`: {copying, func(s *stage.Scene) { s.Read().Failure = `"x"` }},
		"it cannot be closed": {closing, func(s *stage.Scene) {
			s.Report("a").Copy.Failure = "it cannot be closed"
		}},
		"writing to /mnt/1 on b": {lastPass, func(s *stage.Scene) {
			s.Report("b").Copy = &berth.CopyStatus{Failure: "full"}
		}},
		"longer than maxStop": {lastPass, func(s *stage.Scene) { s.Now = s.Now.Add(time.Hour) }},
		"gets no shorter":     {copying, func(s *stage.Scene) { s.Read().PassMilliseconds = 3_600_000 }},
		"is now used together": {copying, func(s *stage.Scene) {
			s.AddVolume("a", "x", 1)
			s.AddPod("p", "a", "data", "x")
		}},
		"is cordoned": {copying, func(s *stage.Scene) { s.Nodes["b"].Spec.Unschedulable = true }},
		"no policy":   {copying, func(s *stage.Scene) { s.Unguarded = "no policy" }},
		"has no controller": {closing, func(s *stage.Scene) {
			s.AddPod("bare", "a", "data").OwnerReferences = nil
		}},
		"could not be opened": {given, func(s *stage.Scene) { s.Report("b").State = berth.VolumeFailed }},
		"has lost the mark": {given, func(s *stage.Scene) {
			delete(s.PV().Annotations, berth.AnnotationLeaving)
		}},
		"did not open the target": {given, func(s *stage.Scene) {
			s.Report("b").State, s.Now = berth.VolumeFilling, s.Now.Add(2*plan.DefaultTimeouts.Open)
		}},
		"its target is on a disk (b, /mnt/1) that": {lastPass, func(s *stage.Scene) {
			s.Ledgers["b"].Status.Disks[0].State = berth.DiskMissing
		}},
		"no progress for 10m0s: no route": {copying, func(s *stage.Scene) {
			s.Read().CaughtUp, s.Report("b").Copy.Waiting, s.Now = false, "no route", s.Now.Add(time.Hour)
		}},
	} {
		t.Run(says, func(t *testing.T) {
			g := NewWithT(t)
			s := stage.New().Until(g, c.at)
			c.change(s)
			s.Finish(g)
			g.Expect(operation.Message(s.Op)).To(And(ContainSubstring(says), HaveSuffix("The data stays on /mnt/1 on a")))
			g.Expect(s.Home("data")).To(Equal("a:/mnt/1"))
			g.Expect(s.Source().State).To(Equal(berth.Committed))
			g.Expect(s.Ledgers["b"].Spec.Reservations).To(ConsistOf(HaveField("Release.Cause", berth.CauseMoveUndone)))
		})
	}
}

func TestWhatAMoveWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		at     berth.MovePhase
		change func(*stage.Scene)
	}{
		"the passes":              {berth.MoveCopying, func(s *stage.Scene) { s.Read().CaughtUp = false }},
		"a report of this move":   {berth.MoveCopying, func(s *stage.Scene) { s.Read().To = "earlier" }},
		"the budget":              {berth.MoveCopying, func(s *stage.Scene) { s.Denied = "the budget" }},
		"the target's agent":      {berth.MoveCopying, func(s *stage.Scene) { s.Down["b"] = true }},
		"a pod that has vanished": {berth.MoveCopying, stage.NoPods},
		"the source to close":     {berth.MoveClosing, func(s *stage.Scene) { s.Report("a").Copy.Token = "earlier" }},
		"the pod to end":          {berth.MoveStopping, func(s *stage.Scene) { s.Pods[0].Status.Phase = corev1.PodRunning }},
		"a force-deleted pod":     {berth.MoveStopping, stage.NoPods},
		"the kubelet's own word":  {berth.MoveStopping, stage.NotReady("a")},
		"a copy under this token": {berth.MoveLastPass, func(s *stage.Scene) { s.Report("b").Copy.Token = "earlier" }},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := stage.New().Until(g, c.at)
			c.change(s)
			for range 3 {
				for _, action := range s.Decide(g).Actions {
					s.Apply(action)
				}
			}
			g.Expect(s.Source().Move).To(HaveField("Phase", c.at))
		})
	}
}

func TestTheClusterIsReadLastBeforeTheStopAndNotWhileTheBudgetSaysNo(t *testing.T) {
	for denied, want := range map[string][]plan.Readings{
		"":           {route.ReadEvictions, route.ReadPods, route.ReadCluster},
		"the budget": {route.ReadEvictions, route.ReadPods},
	} {
		g := NewWithT(t)
		s := stage.New().Until(g, berth.MoveCopying)
		s.Denied = denied
		_, asked := s.DecideAsking(g)
		g.Expect(asked).To(Equal(want))
	}
}

func TestAFailedEvictionOpensTheSourceAndGoesOn(t *testing.T) {
	g := NewWithT(t)
	s := stage.New().Until(g, berth.MoveClosing)
	first := s.Source().Move.Token
	s.Denied = "the budget"
	s.Until(g, berth.MoveCopying)
	s.Round(g, stage.Unlimited)
	g.Expect(s.Pods[0].Annotations[berth.AnnotationStoppedBy]).To(BeEmpty())
	s.Denied = ""
	g.Expect(s.Until(g, berth.MoveClosing).Source().Move.Token).NotTo(BeElementOf("", first))
	s.Finish(g)
	g.Expect(operation.Message(s.Op)).To(ContainSubstring("the pod was stopped for"))
}

func TestAMoveFollowsAnAgentThatRestarts(t *testing.T) {
	g := NewWithT(t)
	s := stage.New().Until(g, berth.MoveCopying)
	s.Ledgers["a"].Status.Copier.Fingerprint, s.Ledgers["b"].Status.Copier.Fingerprint = "new a", "new b"
	s.Round(g, stage.Unlimited)
	g.Expect(s.Source().Readers[0].Peer.Fingerprint).To(Equal("new b"))
	g.Expect(s.Ledgers["b"].Spec.Reservations[0].Fill.Peer.Fingerprint).To(Equal("new a"))
}

func TestAnUndoneCopyIsTrashedOnlyWhileItsSourceIsInSight(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*stage.Scene)
		want   berth.ReleaseAction
	}{
		"all is well":       {func(*stage.Scene) {}, berth.ActionTrash},
		"its node is down":  {stage.NotReady("a"), berth.ActionEraseIfEmpty},
		"its disk has gone": {func(s *stage.Scene) { s.Disk(0).State = berth.DiskMissing }, berth.ActionEraseIfEmpty},
		"it is lost":        {func(s *stage.Scene) { s.Report("a").State = berth.VolumeLost }, berth.ActionEraseIfEmpty},
		"its ledger is new": {loseLedger("a"), berth.ActionEraseIfEmpty},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := stage.New().Until(g, berth.MoveLastPass)
			c.change(s)
			stage.Cancel(s)
			s.Round(g, stage.Unlimited)
			g.Expect(s.Ledgers["b"].Spec.Reservations[0].Release).To(HaveField("Action", c.want))
		})
	}
}

func TestShadowsNeedSpareRoomOnXFS(t *testing.T) {
	xfs := func(s *stage.Scene) {
		s.Disk(0).Labels, s.Disk(0).Enforcement = map[string]string{berth.LabelFilesystem: "xfs"}, berth.EnforcementReport
	}
	for name, c := range map[string]struct {
		given stage.Changes
		want  int64
	}{
		"XFS":            {stage.Changes{xfs}, 10 << 20},
		"ext4":           {nil, 0},
		"nearly full":    {stage.Changes{xfs, func(s *stage.Scene) { s.AddVolume("a", "other", 75) }}, 0},
		"lent":           {stage.Changes{xfs, func(s *stage.Scene) { s.Disk(0).OversubscriptionPercent = 10 }}, 0},
		"one filesystem": {stage.Changes{xfs, stage.SecondDisk, func(s *stage.Scene) { s.Disk(1).Filesystem = "a1" }}, 0},
	} {
		g := NewWithT(t)
		g.Expect(stage.New(c.given...).Until(g, berth.MoveCopying).Source().Move.ShadowBytes).To(Equal(c.want), name)
	}
}

func TestACopyReadsAVolumeWhoseMoveWaitsAndTheMoveThenWaitsForIt(t *testing.T) {
	g := NewWithT(t)
	s := stage.New().Until(g, berth.MoveCopying)
	l := s.Ledgers["b"]
	l.Spec.Reservations = append(l.Spec.Reservations, berth.Reservation{
		ID: "v-clone", State: berth.Filling, Disk: "b1", Fill: &berth.Fill{From: s.Source().Move.From},
	})
	s.Transfers(g)
	g.Expect(s.Source().Pinned()).To(BeFalse(), "the move has the turn")

	s.Denied = "the budget"
	s.Round(g, stage.Unlimited)
	g.Expect(s.Source().Pinned()).To(BeTrue())
	s.Denied = ""
	s.Round(g, stage.Unlimited)
	s.Round(g, stage.Unlimited)
	g.Expect(s.Source().Move.Stop).To(And(HaveField("Phase", berth.MoveCopying), HaveField("Waiting", Not(BeEmpty()))))

	s.Ledgers["b"].Spec.Reservations = s.Ledgers["b"].Spec.Reservations[:1]
	s.Finish(g)
	g.Expect(s.Home("data")).To(Equal("b:/mnt/1"))
}

func TestAMoveOfTheLastReleaseIsTakenOverOnceItsAgentsAreUpgraded(t *testing.T) {
	for phase, finishes := range map[berth.MovePhase]bool{
		berth.MoveCopying: true, berth.MoveClosing: true, berth.MoveStopping: true, berth.MoveLastPass: false,
		berth.MoveGiven: true,
	} {
		t.Run(string(phase), func(t *testing.T) {
			g := NewWithT(t)
			s := stage.New().Until(g, phase)
			move := s.Source().Move
			move.Pods, move.Writers, s.Source().Readers, s.Ledgers["b"].Spec.Reservations[0].Fill = move.Writers, nil, nil, nil
			s.Ledgers["b"].Status.Protocol = 0
			for range 10 {
				s.Round(g, stage.Unlimited)
			}
			g.Expect(s.Ledgers["b"].Spec.Reservations[0].Fill).To(BeNil(), "an old agent has got a new order")
			g.Expect(s.Source().Move).To(Or(BeNil(), HaveField("Waiting", Not(BeEmpty()))), "it holds a turn")
			g.Expect(s.Pods).To(HaveEach(HaveField("Status.Phase", corev1.PodRunning)))
			g.Expect(s.StateOf(s.Source())).NotTo(Equal(berth.VolumeClosed))

			s.Ledgers["b"].Status.Protocol = berth.Protocol
			s.Finish(g)
			g.Expect(operation.Succeeded(s.Op)).To(Equal(finishes), operation.Message(s.Op))
		})
	}
}

func TestAMoveGoesBackToNoNodeWhoseHostnameIsUnknown(t *testing.T) {
	g := NewWithT(t)
	s := stage.New().Until(g, berth.MoveGiven)
	s.Source().Move.Saved = volumes.Save(s.PVs["pvc-data"])
	delete(s.PVs, "pvc-data")
	s.Ledgers["a"].Spec.Hostname, s.Ledgers["b"].Spec.Reservations = "", nil
	step := s.Decide(g)
	g.Expect(plan.All[plan.CreatePV](step.Actions)).To(BeEmpty())
	g.Expect(step.Alarm.After).NotTo(BeZero())

	s.Ledgers["a"].Spec.Hostname = "a"
	g.Expect(plan.All[plan.CreatePV](s.Decide(g).Actions)).To(HaveLen(1))
}

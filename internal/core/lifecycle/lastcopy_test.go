package lifecycle_test

import (
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/test/sample"
)

// newer is a fleet whose one node has the volume of the claim "data".
func newer(volume sample.VolumeChange, changes ...sample.Change) []cluster.Machine {
	changes = append([]sample.Change{sample.Volume("data", 10, volume)}, changes...)
	return sample.Fleet(sample.Machine("b", 100, changes...))
}

func asItIs(*berth.Reservation, *berth.VolumeStatus) {}

func released(release berth.Release) sample.VolumeChange {
	return func(r *berth.Reservation, _ *berth.VolumeStatus) { r.State, r.Release = berth.Released, &release }
}

func justDeleted(r *berth.Reservation, _ *berth.VolumeStatus) {
	r.State, r.Release = berth.Released, &berth.Release{Action: berth.ActionErase, Unwanted: true}
}

func deletedInSight(r *berth.Reservation, report *berth.VolumeStatus) {
	justDeleted(r, report)
	report.State = berth.VolumeGone
}

func TestTheLastCopyIsNeverErased(t *testing.T) {
	const (
		outdated, unwanted = lifecycle.Outdated, lifecycle.Unwanted
		undecided, last    = lifecycle.Undecided, lifecycle.Last
	)
	spares := []lifecycle.Spare{
		{ID: "v-old", Data: "data", Claimed: true},
		{ID: "v-old", Data: "data"},
		{ID: "v-old", Data: "clone", CopiedFrom: sample.VolumeID("data"), Unfinished: true, Claimed: true},
	}
	inDoubt := []lifecycle.Verdict{undecided, undecided, last}
	for name, c := range map[string]struct {
		fleet []cluster.Machine
		// want has a verdict for each spare: one with a claim, one with none, and an unfinished clone.
		want []lifecycle.Verdict
	}{
		"is well": {newer(asItIs), []lifecycle.Verdict{outdated, outdated, outdated}},
		"is on a full disk": {
			newer(asItIs, sample.DiskState(berth.DiskFull)), []lifecycle.Verdict{outdated, outdated, outdated},
		},
		"was deleted":   {newer(deletedInSight), []lifecycle.Verdict{unwanted, unwanted, unwanted}},
		"was forgotten": {sample.Fleet(sample.Machine("b", 100)), []lifecycle.Verdict{undecided, last, last}},

		"is on a lost node":      {newer(asItIs, sample.Lost), inDoubt},
		"has no agent":           {newer(asItIs, sample.AgentDown), inDoubt},
		"is on a missing disk":   {newer(asItIs, sample.DiskState(berth.DiskMissing)), inDoubt},
		"is on a hung disk":      {newer(asItIs, sample.DiskState(berth.DiskHung)), inDoubt},
		"is on a read-only disk": {newer(asItIs, sample.DiskState(berth.DiskReadOnly)), inDoubt},
		"has lost its folder": {
			newer(func(_ *berth.Reservation, v *berth.VolumeStatus) { v.State = berth.VolumeLost }), inDoubt,
		},
		"is not reported": {
			newer(func(_ *berth.Reservation, v *berth.VolumeStatus) { v.ID = "v-other" }),
			[]lifecycle.Verdict{undecided, undecided, undecided},
		},
		"was deleted when lost":      {newer(released(berth.Release{}), sample.Lost), inDoubt},
		"was deleted when it failed": {newer(deletedInSight, sample.DiskState(berth.DiskReadOnly)), inDoubt},
		"was deleted with no agent":  {newer(deletedInSight, sample.AgentDown), inDoubt},
		"was deleted a moment ago":   {newer(justDeleted), []lifecycle.Verdict{undecided, undecided, undecided}},

		"has not been looked at since": {
			newer(asItIs, sample.Ledger(func(l *berth.DiskLedger) { l.Generation++ })),
			[]lifecycle.Verdict{undecided, undecided, undecided},
		},
		"is known only from before the copy was undone": {
			newer(func(r *berth.Reservation, _ *berth.VolumeStatus) {
				r.Readers = []berth.Reader{{To: berth.VolumePlace{Volume: "v-old"}}}
			}),
			[]lifecycle.Verdict{undecided, undecided, undecided},
		},
		"is a spare too": {
			newer(released(berth.Release{Action: berth.ActionTrash, Cause: berth.CauseMoved})),
			[]lifecycle.Verdict{undecided, last, last},
		},
		"is still being filled": {newer(sample.FillingFrom("a", "x")), []lifecycle.Verdict{undecided, last, last}},
	} {
		for i, spare := range spares {
			got := lifecycle.Judge(spare, c.fleet)
			if got.Erasable() && !c.want[i].Erasable() {
				t.Errorf("last copy: %+v may be erased when the newer copy %s", spare, name)
			} else if got != c.want[i] {
				t.Errorf("%+v is %s when the newer copy %s; want %s", spare, got, name, c.want[i])
			}
		}
	}
}

func TestWhatBecomesOfASpareInTheTrash(t *testing.T) {
	early := func(s *scene) { s.r.Release.EraseAt = &metav1.Time{Time: epoch.Add(time.Hour)} }
	unclaimed := func(s *scene) { clear(s.Claims) }
	unfinished := func(s *scene) { s.Ledger.Status.Volumes[0].Unfinished = true }
	restoring := func(s *scene) { s.Restoring[s.r.ID] = true }
	forgotten := sample.Fleet(sample.Machine("b", 100))
	action := func(want berth.ReleaseAction) OmegaMatcher { return HaveField("Action", want) }
	for name, c := range map[string]struct {
		fleet   []cluster.Machine
		changes []func(*scene)
		want    OmegaMatcher
	}{
		"due":                     {newer(asItIs), nil, action(berth.ActionErase)},
		"not due":                 {newer(asItIs), []func(*scene){early}, action(berth.ActionTrash)},
		"due, and being restored": {newer(asItIs), []func(*scene){restoring}, action(berth.ActionTrash)},
		"due, and in doubt":       {newer(asItIs, sample.Lost), nil, action(berth.ActionTrash)},
		"unfinished":              {newer(asItIs), []func(*scene){early, unfinished}, action(berth.ActionErase)},
		"unfinished, and in doubt": {
			newer(asItIs, sample.Lost), []func(*scene){unfinished}, action(berth.ActionEraseIfEmpty),
		},
		"forgotten before its time": {forgotten, []func(*scene){early, unclaimed}, action(berth.ActionEraseIfEmpty)},
		"forgotten after its time":  {forgotten, []func(*scene){unclaimed}, action(berth.ActionEraseIfEmpty)},
		"deleted before its time": {
			newer(deletedInSight), []func(*scene){early, unclaimed},
			And(action(berth.ActionTrash), HaveField("Unwanted", true)),
		},
		"deleted some time ago": {
			forgotten, []func(*scene){unclaimed, func(s *scene) { s.r.Release.Unwanted = true }}, action(berth.ActionErase),
		},
	} {
		g, s := NewWithT(t), newScene()
		leftByMove(s)
		clear(s.PVs)
		s.Ledger.Status.Volumes[0].State, s.Fleet = berth.VolumeTrashed, c.fleet
		for _, change := range c.changes {
			change(s)
		}
		g.Expect(s.decide(g).Ledger.Spec.Reservations[0].Release).To(c.want, name)
	}
}

func TestOnlyAClaimDeletedInSightGivesUpItsOlderCopies(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.deleteClaim()
	s.Ledger.Status.Disks[0].State = berth.DiskMissing
	g.Expect(s.decide(g).Ledger.Spec.Reservations[0].Release.Unwanted).To(BeFalse())

	s.Ledger.Status.Disks[0].State = berth.DiskHealthy
	s.Ledger = s.decide(g).Ledger
	clear(s.PVs)
	s.Ledger.Status.Volumes[0].State, s.HasSpares["data"] = berth.VolumeGone, true
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ConsistOf(HaveField("Release.Unwanted", true)), "until they know")
	clear(s.HasSpares)
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(BeEmpty())
}

func TestAnUnfinishedOrphanGoesOnlyWhenItsSourceIsBack(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Ledger.Status.Volumes = append(s.Ledger.Status.Volumes, berth.VolumeStatus{
		ID: volumeID(9), Disk: theDisk.ID, State: berth.VolumeOrphan, Unfinished: true, CopiedFrom: sample.VolumeID("data"),
	})
	g.Expect(s.decide(g).Needs).To(Equal(plan.ReadFleet))
	s.Fleet = newer(asItIs, sample.Lost)
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(HaveLen(1))
	s.Fleet = newer(asItIs)
	g.Expect(s.decide(g).Ledger.Spec.Reservations).To(ContainElement(HaveField("ID", volumeID(9))))
}

func TestADeletedClaimsVolumeIsKeptForACopy(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.deleteClaim()
	s.Awaited[s.claim.UID] = []plan.Object{&snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}}
	p := s.decide(g)
	g.Expect(p.Ledger.Spec.Reservations[0]).
		To(And(HaveField("State", berth.Committed), HaveField("KeptFor", "snapshot nightly")))
	g.Expect(p.Alarm.After).NotTo(BeZero())
	s.Ledger = p.Ledger
	clear(s.Awaited)
	g.Expect(s.decide(g).Ledger.Spec.Reservations[0]).To(And(HaveField("State", berth.Released), HaveField("KeptFor", "")))
}

func TestADeletedPersistentVolumeStaysUntilItsCopiesKnowTheirSource(t *testing.T) {
	g, s, clone := NewWithT(t), newScene(), newClaim("clone", 40)
	s.deleteClaim()
	s.pv.Spec.PersistentVolumeReclaimPolicy, s.pv.DeletionTimestamp = corev1.PersistentVolumeReclaimRetain, &metav1.Time{}
	s.Awaited[s.claim.UID] = []plan.Object{clone}
	mark := claims.SourceMark(clone, string(s.claim.UID))
	g.Expect(s.decide(g).Actions).To(ConsistOf(plan.Annotate{Object: clone, Values: mark}))
	clone.Annotations = mark
	g.Expect(s.decide(g).Actions).To(ContainElement(plan.RemoveFinalizer{Object: s.pv, Name: berth.FinalizerRelease}))
}

func TestARevokedVolumesPersistentVolumeStaysUntilItsCopiesKnowTheirSource(t *testing.T) {
	g, s, clone := NewWithT(t), newScene(), newClaim("clone", 40)
	s.deleteClaim()
	s.r.Revoked = true
	s.Awaited[s.claim.UID] = []plan.Object{clone}
	mark := claims.SourceMark(clone, string(s.claim.UID))
	decided := s.decide(g)
	g.Expect(decided.Ledger.Spec.Reservations[0].Release).To(HaveField("Action", berth.ActionErase))
	g.Expect(decided.Actions).To(ConsistOf(plan.Annotate{Object: clone, Values: mark}))
	clone.Annotations = mark
	g.Expect(s.decide(g).Actions).To(ContainElement(plan.DiscardPV{PV: s.pv}))
}

func TestAnUnfinishedOrphanIsLeftAloneUntilItsAgentHasSeenItAsOne(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Fleet = newer(asItIs)
	s.Ledger.Status.Volumes = append(s.Ledger.Status.Volumes, berth.VolumeStatus{
		ID: volumeID(9), Disk: theDisk.ID, State: berth.VolumeKept, Unfinished: true, CopiedFrom: sample.VolumeID("data"),
	})
	g.Expect(s.decide(g).Ledger.Spec.Reservations).NotTo(ContainElement(HaveField("ID", volumeID(9))))
}

func TestTrashIsCutDownOnceNothingCanWriteToIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scene)
		want   int64
	}{
		"measured":     {func(*scene) {}, 5},
		"not measured": {func(s *scene) { s.Ledger.Status.Volumes[0].NeedsBytes = 0 }, 40},
		"over size":    {func(s *scene) { s.Ledger.Status.Volumes[0].NeedsBytes = 50 }, 40},
		"forced pod":   {func(s *scene) { s.WrittenUntil[s.r.ID] = epoch.Add(time.Second) }, 40},
		"lost node": {func(s *scene) {
			s.Node = s.Node.DeepCopy()
			s.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}, 40},
	} {
		g, s := NewWithT(t), newScene()
		s.deleteClaim()
		s.Ledger.Status.Volumes[0].NeedsBytes = 5
		c.change(s)
		r := s.decide(g).Ledger.Spec.Reservations[0]
		g.Expect([]int64{r.Bytes, max(r.Bytes, r.Release.FormerBytes)}).To(Equal([]int64{c.want, 40}), name)
	}
}

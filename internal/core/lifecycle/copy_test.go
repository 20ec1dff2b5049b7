package lifecycle_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
)

var aSource = cluster.Source{Place: berth.VolumePlace{Node: "other", Volume: "v-source"}}

// admit decides once for a pod with one new claim, and returns that one's reservation.
func (s *scene) admit(g Gomega, c *corev1.PersistentVolumeClaim, sources map[string]cluster.Source) *berth.Reservation {
	demand := demandFor(c)
	demand.Sources, s.Claims[c.UID], s.Demands = sources, c, []*cluster.Demand{demand}
	s.Ledger.Status.Capabilities = []berth.Capability{berth.CapabilityCopy}
	s.Ledger, s.Demands = s.decide(g).Ledger, nil
	return &s.Ledger.Spec.Reservations[1]
}

func TestWhatBecomesOfACloneThatHasBeenFillingForAnHour(t *testing.T) {
	undone := And(HaveField("Release.Cause", berth.CauseCopyUndone), HaveField("Release.Action", berth.ActionTrash))
	for name, c := range map[string]struct {
		report berth.VolumeState
		change func(*scene, *berth.Reservation)
		want   OmegaMatcher
	}{
		"slow":      {berth.VolumeFilling, nil, HaveField("State", berth.Filling)},
		"whole":     {berth.VolumeMade, nil, And(HaveField("State", berth.Committed), HaveField("Fill", BeNil()))},
		"unheard":   {"", nil, HaveField("Release.Cause", berth.CauseAgentSilent)},
		"failed":    {berth.VolumeFailed, nil, undone},
		"abandoned": {berth.VolumeFilling, func(_ *scene, r *berth.Reservation) { r.Fill.Failure = "gone" }, undone},
		"withdrawn": {berth.VolumeFilling, func(s *scene, _ *berth.Reservation) { delete(s.Claims, "clone") }, undone},
	} {
		g, s := NewWithT(t), newScene()
		r := s.admit(g, newClaim("clone", 10), map[string]cluster.Source{"clone": aSource})
		g.Expect(r.Fill.From).To(Equal(aSource.Place))
		r.Since.Time = epoch.Add(-time.Hour)
		if c.report != "" {
			s.Ledger.Status.Volumes = append(s.Ledger.Status.Volumes,
				berth.VolumeStatus{ID: r.ID, Disk: r.Disk, State: c.report})
		}
		if c.change != nil {
			c.change(s, r)
		}
		g.Expect(s.decide(g).Ledger.Spec.Reservations[1]).To(c.want, name)
	}
}

func TestADeletedCloneIsUnwantedOnlyIfItWasInSight(t *testing.T) {
	for ready, unwanted := range map[corev1.ConditionStatus]bool{"True": true, "Unknown": false} {
		g, s := NewWithT(t), newScene()
		r := s.admit(g, newClaim("clone", 10), map[string]cluster.Source{"clone": aSource})
		s.Ledger.Status.Volumes = append(s.Ledger.Status.Volumes,
			berth.VolumeStatus{ID: r.ID, Disk: r.Disk, State: berth.VolumeFilling})
		delete(s.Claims, "clone")
		s.Node = s.Node.DeepCopy()
		s.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
		g.Expect(s.decide(g).Ledger.Spec.Reservations[1].Release).To(HaveField("Unwanted", unwanted), "ready: %s", ready)
	}
}

func TestASourceIsReleasedOnlyAfterItsLastCopy(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.deleteClaim()
	s.r.Readers = []berth.Reader{{Stop: berth.Stop{Phase: berth.MoveCopying}}}
	g.Expect(s.decide(g).Ledger.Spec.Reservations[0].State).To(Equal(berth.Committed))
	s.r.Readers = nil
	g.Expect(s.decide(g).Ledger.Spec.Reservations[0].State).To(Equal(berth.Released))
}

func TestAPopulatorsOwnClaimTakesTheRoomThatWasHeld(t *testing.T) {
	const uid = "00000000-0000-0000-0000-000000000001"
	for name, c := range map[string]struct {
		bytes  int64
		source cluster.Source
		state  berth.ReservationState
		holder string
	}{
		"empty":            {60, cluster.Source{}, berth.Reserved, "prime-" + uid},
		"itself a clone":   {60, aSource, berth.Filling, "prime-" + uid},
		"too large":        {61, cluster.Source{}, berth.Reserved, uid},
		"lacking a source": {60, cluster.Source{Refusal: &berth.Cause{}}, berth.Reserved, uid},
	} {
		g, s := NewWithT(t), newScene()
		wanted, prime := newClaim(uid, 60), newClaim("prime-"+uid, c.bytes)
		wanted.Spec.DataSourceRef = &corev1.TypedObjectReference{Kind: "Archive"}
		wanted.Spec.StorageClassName, prime.Spec.StorageClassName = new("pool"), new("pool")
		held := s.admit(g, wanted, nil)
		held.Since.Time = epoch.Add(-time.Hour)
		g.Expect(lifecycle.DutyFor(held, lifecycle.Folder{})).To(Equal(lifecycle.DutyWait))

		s.PopulatorClaims = []cluster.PopulatorClaim{{Claim: prime, Source: c.source}}
		g.Expect(s.decide(g).Ledger.Spec.Reservations[1]).
			To(And(HaveField("State", c.state), HaveField("Claim.Name", c.holder)), name)
		delete(s.Claims, uid)
		g.Expect(s.decide(g).Ledger.Spec.Reservations[1].State).To(Equal(berth.Released), name)
	}
}

func TestAnImportThatHasEndedGivesItsRoomBack(t *testing.T) {
	g, s := NewWithT(t), newScene()
	clear(s.PVs)
	s.r.State, s.r.Claim.UID, s.r.Import = berth.Reserved, "", &berth.Import{Operation: "op"}
	s.Importing["op"], s.Ledger.Spec.Identify = true, []string{theDisk.Path}
	spec := s.decide(g).Ledger.Spec
	g.Expect(spec.Reservations[0].State).To(Equal(berth.Reserved))
	g.Expect(spec.Identify).To(BeEmpty(), "the disk has an identity")
	clear(s.Importing)
	g.Expect(s.decide(g).Ledger.Spec.Reservations[0].Release.Action).To(Equal(berth.ActionEraseIfEmpty))
}

func TestDutiesTowardsCopiesAndImports(t *testing.T) {
	clone := berth.Reservation{State: berth.Filling, Fill: &berth.Fill{}}
	snapshot := berth.Reservation{State: berth.Filling, Fill: &berth.Fill{}, Snapshot: &berth.Snapshot{}}
	measured := berth.Reservation{State: berth.Reserved, Import: &berth.Import{}}
	claimed := berth.Reservation{State: berth.Reserved, Import: &berth.Import{}, Claim: berth.ClaimRef{UID: "uid"}}
	read := func(phase berth.MovePhase) berth.Reservation {
		return berth.Reservation{State: berth.Committed, Readers: []berth.Reader{{Stop: berth.Stop{Phase: phase}}}}
	}
	undone := berth.Reservation{
		State: berth.Released, Release: &berth.Release{Action: berth.ActionErase, Cause: berth.CauseCopyUndone},
	}
	none, whole := lifecycle.Folder{}, lifecycle.Folder{Exists: true, Whole: true}
	for name, c := range map[string]struct {
		r      berth.Reservation
		folder lifecycle.Folder
		want   lifecycle.Duty
	}{
		"a new clone":             {clone, none, lifecycle.DutyFill},
		"a whole clone":           {clone, whole, lifecycle.DutyOpen},
		"a failed clone":          {clone, lifecycle.Folder{Reported: berth.VolumeFailed}, lifecycle.DutyRepeatFailure},
		"a whole snapshot":        {snapshot, whole, lifecycle.DutyReportWhole},
		"a vanished snapshot":     {snapshot, lifecycle.Folder{ReportedWhole: true}, lifecycle.DutyReportVanished},
		"an import with no claim": {measured, none, lifecycle.DutyMeasure},
		"an import with one":      {claimed, none, lifecycle.DutyImport},
		"a source":                {read(berth.MoveCopying), whole, lifecycle.DutyKeep},
		"a source that stops":     {read(berth.MoveClosing), whole, lifecycle.DutyClose},
		"undone, but once in use": {undone, lifecycle.Folder{Exists: true, Whole: true, Used: true},
			lifecycle.DutyEraseIfEmpty},
	} {
		NewWithT(t).Expect(lifecycle.DutyFor(&c.r, c.folder)).To(Equal(c.want), name)
	}
}

func TestACloneThatIsUndoneIsNeverAdmittedAgainWithNoSource(t *testing.T) {
	g, s, clone := NewWithT(t), newScene(), newClaim("clone", 10)
	clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "source"}
	s.admit(g, clone, map[string]cluster.Source{"clone": aSource}).Fill.Failure = "its source is gone"
	s.Demands = []*cluster.Demand{demandFor(clone)}
	g.Expect(s.decide(g).Ledger.Spec.Reservations[1:]).To(ConsistOf(HaveField("State", berth.Released)))
}

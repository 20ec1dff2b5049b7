package inventory

import (
	"errors"
	"math"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/placement"
)

type (
	ledger = berth.DiskLedger
	change func(*ledger)
)

// read gives the inventory of a scanned ledger with one healthy Path disk of 1000 bytes.
func read(changes ...change) *Inventory {
	l := &ledger{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u"}}
	l.Spec.Epoch, l.Status.ObservedEpoch, l.Status.Protocol = "u.1", "u.1", berth.Protocol
	l.Spec.Rules = []berth.LedgerRule{{Pool: "p", Name: "r", Type: berth.DiskPath}}
	l.Status.Disks = []berth.DiskStatus{{
		ID: "d", Path: "/mnt/d", Pool: "p", Rule: "r", Type: berth.DiskPath, State: berth.DiskHealthy,
		Filesystem: "8:1", TotalBytes: 1000, CapacityBytes: 1000, SharedBytes: 1000,
	}}
	for _, change := range changes {
		change(l)
	}
	return Of(l)
}

func disk(edit func(*berth.DiskStatus)) change {
	return func(l *ledger) { edit(&l.Status.Disks[0]) }
}

func offering(bytes int64) change {
	return disk(func(d *berth.DiskStatus) { d.CapacityBytes, d.SharedBytes = bytes, bytes })
}

func capped(bytes int64) change { return disk(func(d *berth.DiskStatus) { d.MaxBytes = bytes }) }

func inState(state berth.DiskState) change {
	return disk(func(d *berth.DiskStatus) { d.State, d.Message = state, "ails" })
}

var (
	lending   = disk(func(d *berth.DiskStatus) { d.OversubscriptionPercent = 50 })
	mountDisk = disk(func(d *berth.DiskStatus) { d.Type = berth.DiskMount })
)

// neighbour adds disk e on the same filesystem.
func neighbour(l *ledger) {
	second := l.Status.Disks[0]
	second.ID, second.Path = "e", "/mnt/e"
	l.Status.Disks = append(l.Status.Disks, second)
}

func reserved(id berth.VolumeID, bytes int64, edits ...func(*berth.Reservation)) change {
	return func(l *ledger) {
		r := berth.Reservation{ID: id, State: berth.Committed, Disk: "d", Path: "/mnt/d", Bytes: bytes}
		for _, edit := range edits {
			edit(&r)
		}
		l.Spec.Reservations = append(l.Spec.Reservations, r)
	}
}

func borrowed(r *berth.Reservation) { r.Revocable = true }
func released(r *berth.Reservation) { r.State = berth.Released }

func on(disk string) func(*berth.Reservation) { return func(r *berth.Reservation) { r.Disk = disk } }

func reported(state berth.VolumeState, bytes, used int64) change {
	return func(l *ledger) {
		l.Status.Volumes = append(l.Status.Volumes, berth.VolumeStatus{
			ID: "a", Disk: "d", State: state, Bytes: bytes, UsedBytes: used, ExcessBytes: max(0, used-bytes),
		})
	}
}

func static(disk string, bytes int64) change {
	return func(l *ledger) {
		l.Spec.StaticVolumes = append(l.Spec.StaticVolumes, berth.StaticVolume{Name: "pv", Disk: disk, Bytes: bytes})
	}
}

func TestSpaceIsAddedUp(t *testing.T) {
	restoring := func(r *berth.Reservation) { r.State, r.RestoreFrom = berth.Reserved, "a" }
	for name, c := range map[string]struct {
		changes         []change
		firm, revocable int64
		holding         Holding
		slots           int
	}{
		"empty":    {nil, 1000, 1000, Holding{}, 0},
		"firm":     {[]change{reserved("a", 300)}, 700, 700, Holding{Firm: 300}, 1},
		"borrowed": {[]change{reserved("a", 300, borrowed)}, 1000, 700, Holding{Revocable: 300}, 1},
		"trash": {
			[]change{reserved("a", 300, released), reported(berth.VolumeTrashed, 300, 1)},
			700, 700, Holding{Firm: 300, Trash: 300}, 1,
		},
		"an orphan": {[]change{reported(berth.VolumeMade, 300, 1)}, 700, 700, Holding{Firm: 300, Orphans: 300}, 1},
		"an orphan that is being restored counts once": {
			[]change{reported(berth.VolumeOrphan, 300, 1), reserved("b", 300, restoring)},
			700, 700, Holding{Firm: 300}, 1,
		},
		"what was forgotten keeps its room until the agent has looked again, since its node may return": {
			[]change{reported(berth.VolumeMade, 300, 1), func(l *ledger) { l.Spec.Forgotten = []berth.VolumeID{"a"} }},
			700, 700, Holding{Forgotten: 300}, 1,
		},
		"what is gone": {[]change{reported(berth.VolumeGone, 300, 0)}, 1000, 1000, Holding{}, 0},
		"a share of the unused space is lent": {
			[]change{lending, reserved("a", 500), reported(berth.VolumeMade, 500, 90)},
			500, 700, Holding{Firm: 500}, 1,
		},
		"a Mount disk lends nothing":   {[]change{lending, mountDisk, reserved("a", 1000)}, 0, 0, Holding{Firm: 1000}, 1},
		"a neighbour's volume":         {[]change{neighbour, reserved("a", 300, on("e"))}, 700, 700, Holding{}, 1},
		"a volume on an unlisted disk": {[]change{reserved("a", 300, on("x"))}, 1000, 1000, Holding{}, 1},
		"a missing disk shares nothing": {
			[]change{neighbour, inState(berth.DiskMissing), reserved("a", 300, on("e"))}, 1000, 1000, Holding{}, 1,
		},
		"a static volume lends nothing": {[]change{lending, static("d", 700)}, 300, 300, Holding{Firm: 700, Static: 700}, 0},
		"a neighbour's static volume":   {[]change{neighbour, static("e", 700)}, 300, 300, Holding{}, 0},
		"a static volume elsewhere":     {[]change{static("x", 700)}, 1000, 1000, Holding{}, 0},
		"absurd static volumes": {
			[]change{static("d", math.MaxInt64), static("d", math.MaxInt64), static("d", -5)},
			-1000, -1000, Holding{Firm: 2000, Static: 2000}, 0,
		},
		"a growth that the agent has yet to see": {
			[]change{offering(700), reserved("a", 900), reported(berth.VolumeHeld, 100, 400)},
			100, 100, Holding{Firm: 900}, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, inv := NewWithT(t), read(c.changes...)
			g.Expect(inv.Node.Room(&inv.Node.Disks[0])).To(Equal(placement.Room{Firm: c.firm, Revocable: c.revocable}))
			g.Expect(inv.Holdings[0]).To(Equal(c.holding))
			g.Expect(inv.Node.Slots).To(Equal(berth.MaxVolumesPerNode - c.slots))
		})
	}
}

func TestAStaticVolumeTakesAMountDisk(t *testing.T) {
	NewWithT(t).Expect(read(mountDisk, static("d", 0)).Node.Largest("p")).To(BeZero())
}

func TestWhyADiskAdmitsNothing(t *testing.T) {
	noRule := disk(func(d *berth.DiskStatus) { d.Rule = "" })
	refused := func(l *ledger) {
		l.Status.Refusals = []berth.PathRefusal{
			{Pool: "other", Path: "/mnt/d", Message: "belongs to pool p"}, {Pool: "p", Path: "/mnt/d", Message: "is on tmpfs"},
		}
	}
	behind := func(l *ledger) { l.Status.Protocol = 0 }
	backoff := func(until *metav1.Time) change {
		return func(l *ledger) { l.Spec.Backoffs = []berth.DiskBackoff{{Disk: "d", Until: until}} }
	}
	timedOut := reserved("a", 1, released, func(r *berth.Reservation) {
		r.Release = &berth.Release{Cause: berth.CauseAgentSilent}
	})
	for name, c := range map[string]struct {
		changes []change
		says    string
	}{
		"open":          {nil, "^$"},
		"new rules":     {[]change{func(l *ledger) { l.Spec.Epoch = "u.2" }}, "being scanned"},
		"unhealthy":     {[]change{inState(berth.DiskHung), reserved("a", 2000)}, "^is Hung: it ails$"},
		"no quotas":     {[]change{disk(func(d *berth.DiskStatus) { d.Unenforceable = "why" })}, "quotas: why"},
		"overallocated": {[]change{reserved("a", 1010)}, "overallocated by 10: it offers 1000;"},
		"overallocated by others": {
			[]change{reserved("a", 600), static("d", 500)}, "by 100.*Berth did not make take 500",
		},
		"no rule":                    {[]change{noRule}, "no rule any more"},
		"refused by its rule":        {[]change{noRule, refused}, "^is on tmpfs$"},
		"an agent that is behind":    {[]change{behind}, "not been upgraded"},
		"ZFS with no cap":            {[]change{onZFS(berth.DiskPath, 0)}, "ZFS dataset.*give its rule a maxCapacity"},
		"ZFS, whole":                 {[]change{onZFS(berth.DiskMount, 0)}, "ZFS dataset.*a Path rule with a maxCapacity"},
		"ZFS with a cap":             {[]change{onZFS(berth.DiskPath, 1000)}, "^$"},
		"cordoned":                   {[]change{func(l *ledger) { l.Spec.Cordons = []string{"d"} }}, "cordoned"},
		"backing off":                {[]change{backoff(&metav1.Time{})}, "backing off"},
		"after a back-off":           {[]change{backoff(nil)}, "^$"},
		"a silent agent":             {[]change{timedOut, func(l *ledger) { l.Generation++ }}, "does not answer"},
		"an agent that has answered": {[]change{timedOut}, "^$"},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(read(c.changes...).Node.Disks[0].Closed).To(MatchRegexp(c.says))
		})
	}
}

func TestGrow(t *testing.T) {
	small := reserved("a", 100)
	// It holds 400, and the 300 beyond its size have come off the offer.
	over := func(l *ledger) {
		small(l)
		offering(700)(l)
		reported(berth.VolumeHeld, 100, 400)(l)
	}
	for name, c := range map[string]struct {
		changes   []change
		ask, gets int64
		says      string
		beyond    bool
	}{
		"never shrinks":    {changes: []change{small}, ask: 50, gets: 100},
		"to the last byte": {changes: []change{small, reserved("b", 200)}, ask: 800, gets: 800},
		"one byte more":    {changes: []change{small, reserved("b", 200)}, ask: 801, says: "has 700 free"},
		"beyond the disk":  {changes: []change{small}, ask: 1001, says: "only 1000 in all", beyond: true},
		"past a borrower":  {changes: []change{small, reserved("b", 900, borrowed)}, ask: 1000, gets: 1000},
		"a borrower": {
			changes: []change{reserved("a", 9, borrowed), reserved("b", 900)}, ask: 101, says: "has 91 free",
		},
		"a Mount disk, whole":        {changes: []change{mountDisk, small}, ask: 101, gets: 1000},
		"on a sick disk":             {changes: []change{small, inState(berth.DiskFull)}, ask: 101, says: "is Full"},
		"on an unknown disk":         {changes: []change{reserved("a", 1, on("x"))}, ask: 2, says: "not been scanned"},
		"an excess counts once":      {changes: []change{over}, ask: 1000, gets: 1000},
		"and not less than once":     {changes: []change{over, reserved("b", 1)}, ask: 1000, says: "has 899 free"},
		"into its own excess":        {changes: []change{over, reserved("b", 600)}, ask: 400, gets: 400},
		"an excess lifts no cap":     {changes: []change{over, capped(700)}, ask: 701, says: "only 700", beyond: true},
		"an excess, up to the cap":   {changes: []change{over, capped(800)}, ask: 800, gets: 800},
		"an excess of reflinks":      {changes: []change{over, offering(1000)}, ask: 1001, says: "only", beyond: true},
		"an excess is refunded once": {changes: []change{over, grown(500)}, ask: 1001, says: "only 1000", beyond: true},
	} {
		t.Run(name, func(t *testing.T) {
			g, inv := NewWithT(t), read(c.changes...)
			before := inv.Node.Clone()
			gets, err := inv.Grow(inv.Reservation("a"), c.ask)
			g.Expect(gets).To(Equal(c.gets))
			g.Expect(inv.Node).To(Equal(before))
			if c.says == "" {
				g.Expect(err).NotTo(HaveOccurred())
				return
			}
			g.Expect(err).To(MatchError(ContainSubstring(c.says)))
			g.Expect(errors.Is(err, ErrBeyondDisk)).To(Equal(c.beyond))
		})
	}
}

func grown(bytes int64) change { return func(l *ledger) { l.Spec.Reservations[0].Bytes = bytes } }

func TestLookUps(t *testing.T) {
	g := NewWithT(t)
	claimed := func(r *berth.Reservation) { r.Claim.UID = "c" }
	inv := read(reserved("old", 1, claimed, released), reserved("new", 1, claimed))
	g.Expect(inv.ForClaim("c").ID).To(BeEquivalentTo("new"))
	g.Expect(inv.ForClaim("other")).To(BeNil())
	g.Expect(inv.Disk("d").Path).To(Equal("/mnt/d"))
	g.Expect(inv.Disk("x")).To(BeNil())
	g.Expect(inv.Report("new")).To(BeZero())
	g.Expect(inv.Node.Disks[0].Leaving).To(BeEquivalentTo(1))
	g.Expect([]int64{UsageStep(1000, false), UsageStep(1000, true), UsageStep(1, false)}).To(Equal([]int64{100, 20, 1}))
}

package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/delay"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/pools"
)

// plan is a decision for one node. Its effects follow the update of the ledger, never precede it.
type plan struct {
	ledger *berth.DiskLedger
	// remove says that the ledger has nothing left to record.
	remove bool
	// doubts, if any, make the plan void until they are confirmed.
	doubts  []doubt
	notices []notice.Notice
	alarm   delay.Alarm

	// publish lists the Committed volumes that need a PersistentVolume.
	publish []berth.VolumeID
	// hold, letGo and discard add the finalizer, remove it, and delete.
	hold, letGo, discard []*corev1.PersistentVolume
	resize               []resize
}

// decider is a plan being made.
type decider struct {
	plan
	*world
	timing Timing
	newID  func() berth.VolumeID
	spec   *berth.DiskLedgerSpec
	// reported is the ledger as it was read.
	reported *inventory.Inventory
	byID     map[berth.VolumeID][]*corev1.PersistentVolume
	// fresh are committed by this plan, and dropped leave the books with it.
	fresh, dropped map[berth.VolumeID]bool
}

// decide is pure. Its steps run in an order that matters: what exists is adopted before anything
// is admitted, and what has gone is taken off the books first so that its room can be given out.
func decide(w *world, timing Timing, now time.Time, newID func() berth.VolumeID) *plan {
	d := &decider{world: w, timing: timing, newID: newID, reported: inventory.Of(w.ledger), byID: w.located()}
	d.fresh, d.dropped = map[berth.VolumeID]bool{}, map[berth.VolumeID]bool{}
	d.plan.ledger, d.alarm.Now = w.ledger.DeepCopy(), now
	d.spec = &d.plan.ledger.Spec

	d.applyRules()
	d.adopt()
	d.commit()
	d.follow()
	d.spec.Reservations = slices.DeleteFunc(d.spec.Reservations, func(r berth.Reservation) bool { return d.dropped[r.ID] })
	d.sweep()
	d.endBackoffs()
	d.grow()
	d.admit()
	d.revoke()

	d.remove = len(d.spec.Reservations) == 0 && len(d.byID) == 0 && len(d.reported.Orphans) == 0 && (w.node == nil || len(d.spec.Rules) == 0)
	return &d.plan
}

func (d *decider) now() metav1.Time { return metav1.NewTime(d.alarm.Now) }

// sure reports whether a PersistentVolume and claim were read from the API server itself, and
// otherwise asks for that.
func (d *decider) sure(pv string, claim berth.ClaimRef) bool {
	q := doubt{pv, berth.ClaimRef{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}}
	if !d.confirmed[q] {
		d.doubts = append(d.doubts, q)
	}
	return d.confirmed[q]
}

// tellClaim sends an event to a claim's owner.
func (d *decider) tellClaim(r *berth.Reservation, eventType, reason, message string) {
	d.notices = append(d.notices, notice.Notice{Regarding: notice.Claim(r.Claim), Related: d.plan.ledger, Type: eventType, Reason: reason, Message: message})
}

// tellAdmin sends an event on the ledger, which outlives the claim and its namespace.
func (d *decider) tellAdmin(r *berth.Reservation, eventType, reason, message string) {
	d.notices = append(d.notices, notice.Notice{Regarding: d.plan.ledger, Related: notice.Claim(r.Claim), Type: eventType, Reason: reason,
		Message: fmt.Sprintf("volume %s of claim %s %s", r.ID, r.Claim, message)})
}

func (d *decider) applyRules() {
	l := d.plan.ledger
	if !l.Authentic() {
		// A ledger from a backup may order erases that no longer stand. What exists is adopted again.
		d.spec.Reservations, d.spec.Backoffs = nil, nil
	}
	rules := rulesFor(d.world, d.spec.Rules)
	if !l.Authentic() || !equality.Semantic.DeepEqual(rules, d.spec.Rules) {
		d.spec.Rules, d.spec.Epoch = rules, fmt.Sprintf("%s.%d", l.UID, l.Generation)
	}
	if d.node != nil {
		d.spec.Hostname = cmp.Or(d.node.Labels[corev1.LabelHostname], d.node.Name)
	}
}

func rulesFor(w *world, present []berth.LedgerRule) []berth.LedgerRule {
	if w.node == nil {
		return present
	}
	var rules []berth.LedgerRule
	for _, p := range slices.SortedFunc(maps.Values(w.pools), func(a, b cluster.Pool) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}) {
		had := slices.DeleteFunc(slices.Clone(present), func(r berth.LedgerRule) bool { return r.Pool != p.Name })
		switch wanted := pools.Rules(p.DiskPool, w.node.Labels); {
		case p.Class != nil && !cluster.Ours(p.Class), len(had)+len(wanted) == 0:
		case pools.Validate(p.DiskPool) == nil:
			rules = append(rules, wanted...)
		default:
			// Skipping only the bad rule could hand its disks to a later one.
			rules = append(rules, had...)
		}
	}
	return rules
}

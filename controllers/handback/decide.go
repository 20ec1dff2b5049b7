package handback

import (
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/delay"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
)

const (
	// maxHold stays below the ten minutes after which the scheduler gives up by itself.
	maxHold = 5 * time.Minute
	// freeTries is how often a pod that fits elsewhere is handed back with no wait.
	freeTries = 8
	// renominations bounds how often one nomination is put back after the scheduler has erased it.
	renominations = 2
)

// world is what a decision for one claim rests on.
type world struct {
	claim *corev1.PersistentVolumeClaim
	// refusal is set if the claim cannot be served whatever its pod.
	refusal *placement.Refusal
	// demand is nil if no pod waits for the claim.
	demand *cluster.Demand
	// chosen is the node that the scheduler selected, as far as it exists.
	chosen cluster.Machine
	fleet  []cluster.Machine
}

// memory is what is kept between decisions.
type memory struct {
	claim types.UID
	// version is the claim as it was when since was set.
	version string
	since   time.Time
	// cleared is the version of the claim that was last handed back.
	cleared       string
	tries         int32
	nominated     string
	renominations int
	told          string
}

type plan struct {
	memory   memory
	nominate string
	clear    []*corev1.PersistentVolumeClaim
	// refusal is set if there is something new to tell.
	refusal *placement.Refusal
	alarm   delay.Alarm
}

// admissible reports whether the ledger controller has admitted the claim or is about to.
func (w *world) admissible() bool {
	inv := w.chosen.Inventory
	switch {
	case inv == nil:
		return false
	case inv.ForClaim(w.claim.UID) != nil:
		return true
	case w.demand == nil || w.demand.Refusal != nil || !w.demand.Chosen(inv.Node.Name) || !eligible.For(&w.demand.Pod.Spec).Selects(w.chosen.Object):
		return false
	}
	_, err := placement.Place(inv.Node, w.demand.On(inv))
	return err == nil
}

// leads reports whether this claim speaks for its pod, so that the pod is handed back only once.
func (w *world) leads() bool {
	node := claims.SelectedNode(w.claim)
	i := slices.IndexFunc(w.demand.Claims, func(c *corev1.PersistentVolumeClaim) bool {
		return slices.Contains(w.demand.Unbound, c) && (node == "" || claims.SelectedNode(c) != "")
	})
	return i >= 0 && w.demand.Claims[i].UID == w.claim.UID
}

// needsFleet spares the usual claim, which is admitted where it was sent, a look at every node.
func (w *world) needsFleet(now time.Time, grace time.Duration) bool {
	if node := claims.SelectedNode(w.claim); node != "" {
		return w.leads() && w.demand.Chosen(node) && !w.admissible()
	}
	return w.leads() && now.Sub(w.demand.Pod.CreationTimestamp.Time) > grace
}

func decide(w *world, m memory, grace time.Duration, now time.Time) plan {
	p := plan{memory: m, alarm: delay.Alarm{Now: now}}
	if m.version != w.claim.ResourceVersion {
		p.memory.version, p.memory.since = w.claim.ResourceVersion, now
	}
	p.tell(w.refusal)
	switch node := claims.SelectedNode(w.claim); {
	case w.claim.Spec.VolumeName != "", m.cleared == w.claim.ResourceVersion:
	case node == "":
		p.unchosen(w, grace)
	case w.admissible():
		// Should the ledger controller disagree, its write brings this claim back here.
	case w.demand == nil:
		// Left on the claim, the annotation would pin whichever pod comes next.
		if p.alarm.Due(p.memory.since.Add(grace)) {
			p.handBack(w, []*corev1.PersistentVolumeClaim{w.claim})
		}
	case !w.leads():
		p.alarm.Due(now.Add(grace))
	case !w.demand.Chosen(node):
		if p.alarm.Due(p.memory.since.Add(grace)) {
			p.handBack(w, w.demand.Unbound)
		}
	default:
		p.refused(w, grace)
	}
	return p
}

func (p *plan) tell(refusal *placement.Refusal) {
	// Told once per reason: the numbers move with every volume in the pool.
	if refusal != nil && refusal.Reason != p.memory.told {
		p.refusal, p.memory.told = refusal, refusal.Reason
	}
}

// handBack clears all of a pod's unbound claims. With one left, the scheduler could wait ten minutes.
func (p *plan) handBack(w *world, unbound []*corev1.PersistentVolumeClaim) {
	p.memory.cleared = w.claim.ResourceVersion
	for _, c := range unbound {
		if claims.SelectedNode(c) != "" {
			p.clear = append(p.clear, c)
		}
	}
}

func (w *world) fit() ([]*placement.Node, *placement.Refusal) {
	if w.demand.Refusal != nil {
		return nil, w.demand.Refusal
	}
	return cluster.Fit(cluster.Candidates(w.fleet, eligible.For(&w.demand.Pod.Spec), w.demand.Node), w.demand.Volumes)
}

// unchosen handles a claim that is with the scheduler.
func (p *plan) unchosen(w *world, grace time.Duration) {
	if w.demand == nil || w.demand.Pod.Spec.NodeName != "" || !w.leads() {
		return
	}
	// The scheduler erases a nomination as it gives up on the earlier choice.
	if m := &p.memory; m.nominated != "" && w.demand.Pod.Status.NominatedNodeName == "" && m.renominations < renominations {
		p.nominate = m.nominated
		m.renominations++
	}
	// The scheduler says only that there is not enough free storage.
	if p.alarm.Elapsed(w.demand.Pod.CreationTimestamp.Time, grace) && w.fleet != nil {
		_, refusal := w.fit()
		p.tell(refusal)
	}
}

// refused handles a pod that does not fit where it was sent.
func (p *plan) refused(w *world, grace time.Duration) {
	m := &p.memory
	fit, refusal := w.fit()
	p.tell(refusal)
	// A pod that fits nowhere would only come straight back, so it is held for longer each time.
	var hold time.Duration
	if len(fit) == 0 && m.tries > 0 {
		hold = delay.Backoff(m.tries, grace, maxHold)
	} else if m.tries >= freeTries && m.nominated != "" {
		hold = delay.Backoff(m.tries-freeTries+1, grace, maxHold)
	}
	if w.demand.Pod.Spec.NodeName != "" || !p.alarm.Due(m.since.Add(hold)) {
		// Room elsewhere is looked for meanwhile, which writes nothing.
		p.alarm.Due(p.alarm.Now.Add(grace))
		return
	}
	m.nominated, m.renominations = "", 0
	if len(fit) > 0 {
		// Pods start at different nodes and move on with each try, since a node may lack CPU.
		m.nominated = fit[(crc32.ChecksumIEEE([]byte(w.demand.Pod.UID))+uint32(m.tries))%uint32(len(fit))].Name
		p.nominate = m.nominated
	}
	m.tries++
	p.handBack(w, w.demand.Unbound)
}

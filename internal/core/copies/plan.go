package copies

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
)

// World is what a plan for the copies to and from one node rests on.
type World struct {
	cluster.Machine
	// Fleet has this node, and those at the other ends.
	Fleet []cluster.Machine
	Pools map[string]cluster.Pool
	// Pods holds those that have each volume of Stopped mounted.
	Pods map[berth.VolumeID][]*corev1.Pod
	// Denied says of those pods that are about to be stopped why they cannot be evicted now.
	Denied map[types.UID]string
	// Uses holds those of the volumes of Unchecked.
	Uses map[berth.VolumeID]Use
	// Uninstalling says that Berth is about to be removed, so no pod may be left waiting for it.
	Uninstalling bool
}

// Memory is what is kept between a node's plans, by target. Losing it only restarts a wait.
type Memory map[berth.VolumeID]sign

type sign struct {
	// progress has been the same from since on.
	progress int64
	since    time.Time
	told     string
}

// Plan is what to do, in the order of its fields.
type Plan struct {
	lifecycle.Drafts
	Evict  []*corev1.Pod
	Memory Memory
}

type planner struct {
	*World
	Plan
	before Memory
	// answer is how long an agent has to do something short. Longer waits are multiples of it.
	answer time.Duration
}

// Decide keeps a node's readers in step with the targets that they fill, and its own targets with their sources.
func Decide(w *World, before Memory, answer time.Duration, now time.Time) *Plan {
	p := &planner{World: w, before: before, answer: answer, Plan: Plan{Memory: Memory{}}}
	p.Alarm.Now = now
	p.serve()
	for _, r := range cluster.Pointers(w.Ledger.Spec.Reservations) {
		if r.State == berth.Filling && r.Fill != nil && !r.Fill.Abandoned() && !w.Filled(r.ID) {
			p.fill(r)
		}
	}
	return &p.Plan
}

// Peers lists the nodes at the other ends of a ledger's copies. Itself may be among them.
func Peers(l *berth.DiskLedger) (nodes []string) {
	for _, r := range cluster.Pointers(l.Spec.Reservations) {
		if r.Fill != nil {
			nodes = append(nodes, r.Fill.From.Node)
		}
		for _, reader := range r.Readers {
			nodes = append(nodes, reader.To.Node)
		}
	}
	return nodes
}

// machine has no inventory if the node has no ledger that can be relied on.
func (p *planner) machine(node string) cluster.Machine {
	for _, m := range p.Fleet {
		if m.Node.Name == node && m.Ledger.Authentic() {
			return m
		}
	}
	return cluster.Machine{}
}

// peer is how this node's agent reaches another. A copy within a node needs none.
func (p *planner) peer(other cluster.Machine) berth.Peer {
	if other.Node.Name == p.Node.Name {
		return berth.Peer{}
	}
	return other.Ledger.Status.Copier
}

func (p *planner) own(r *berth.Reservation) cluster.Kept {
	return cluster.Kept{Machine: p.Machine, Reservation: r}
}

package task

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
)

// firstScan is how long a new pool has to find its disks, and any orphans on them, before it is used.
const firstScan = 30 * time.Second

// want is an instance's need for room, in a form that is small enough to keep while it waits.
type want struct {
	volumes []placement.Volume
	filter  *eligible.Filter
	pinned  string
	// full holds, per spread key, the values that have their most.
	full map[string][]string
	// hopeful says that there may be room for it, so that those behind it should leave that alone.
	hopeful bool
}

func (w want) woken() want {
	w.hopeful = true
	return w
}

func (w *want) spreads(node *corev1.Node) bool {
	for key, values := range w.full {
		if value, labelled := node.Labels[key]; !labelled || slices.Contains(values, value) {
			return false
		}
	}
	return true
}

// place returns the want's grants on a node, or nil.
func (w *want) place(disks *placement.Node, node *corev1.Node) []placement.Grant {
	if (w.pinned != "" && w.pinned != disks.Name) || !w.filter.Allows(node) || !w.spreads(node) {
		return nil
	}
	grants, _ := placement.Place(disks, w.volumes)
	return grants
}

// fit is where an instance's volumes fit together, or why nowhere.
type fit struct {
	want
	revision *revision
	nodes    []*placement.Node
	refusal  *placement.Refusal
}

func (d *decider) machines() []cluster.Machine {
	d.needsFleet = d.fleet == nil
	return d.fleet
}

func (d *decider) machine(name string) cluster.Machine {
	if i, found := slices.BinarySearchFunc(d.fleet, name, byName); found {
		return d.fleet[i]
	}
	return cluster.Machine{}
}

func byName(m cluster.Machine, name string) int { return strings.Compare(m.Node.Name, name) }

// fitFor places what an instance lacks, beside what it has.
func (d *decider) fitFor(in *instance, rev *revision) *fit {
	if in.Node != "" {
		return d.search(in, rev, in.Node)
	}
	if d.blank == nil || d.blank.revision != rev {
		d.blank = d.search(in, rev, "")
	}
	return d.blank
}

// fitAnew places a whole instance as if it had nothing.
func (d *decider) fitAnew(in *instance) *fit {
	rev := d.revisions[d.current]
	if rev == nil {
		return &fit{refusal: &placement.Refusal{Reason: d.problem.reason, Message: d.problem.message}}
	}
	return d.search(in, rev, "")
}

func (d *decider) search(in *instance, rev *revision, pinned string) *fit {
	f := &fit{revision: rev, want: want{filter: eligible.For(&rev.Template.Spec), pinned: pinned}}
	if f.volumes, f.refusal = d.requests(in, rev, pinned != ""); f.refusal != nil {
		return f
	}
	candidates := cluster.Candidates(d.machines(), f.filter, pinned)
	f.nodes, f.refusal = cluster.Fit(candidates, f.volumes)
	if len(d.spec.Spread) > 0 && pinned == "" {
		f.full = d.fullDomains(in)
		roomy := len(f.nodes)
		f.nodes = slices.DeleteFunc(f.nodes, func(n *placement.Node) bool { return !f.spreads(d.machine(n.Name).Object) })
		if roomy > 0 && len(f.nodes) == 0 {
			f.refusal = &placement.Refusal{Reason: berth.ReasonSpreadUnsatisfied, Message: fmt.Sprintf(
				"%d nodes have room, but each lacks a spread key or is in a domain that has its max, stopped instances' data included. Add a node, or raise max.", roomy)}
		}
	}
	if f.refusal == nil {
		return f
	}
	if f.refusal.Reason == berth.ReasonNoMatchingDisk && slices.ContainsFunc(f.volumes, func(v placement.Volume) bool { return v.On == "" && d.pools[v.Pool].Discovering() }) {
		f.refusal = &placement.Refusal{Reason: berth.ReasonPoolNotReady, Message: f.refusal.Message + " The pool is still finding its disks."}
	}
	d.waiting, d.waitsForRoom = append(d.waiting, f.want), true
	// A crowd is woken only by room that fits, so its reasons are looked at now and then.
	d.alarm.Due(d.alarm.Now.Add(maxBackoff))
	return f
}

// requests reads each volume from the very claim that would be made for it.
func (d *decider) requests(in *instance, rev *revision, keep bool) ([]placement.Volume, *placement.Refusal) {
	refuse := func(reason, format string, name, detail string) ([]placement.Volume, *placement.Refusal) {
		d.waiting = append(d.waiting, want{})
		return nil, &placement.Refusal{Reason: reason, Message: fmt.Sprintf("volume %q: "+format, name, detail)}
	}
	var volumes []placement.Volume
	for _, v := range d.spec.Volumes {
		if !rev.mounts(v.Name) {
			continue
		}
		if held, exists := in.live[v.Name]; keep && exists && !unplaced(held) {
			if held.Reservation != nil {
				volumes = append(volumes, placement.Volume{Name: v.Name, On: held.Reservation.Disk, SeparateFrom: v.SeparateFrom})
			}
			continue
		}
		pool, exists := d.pools[v.Pool]
		switch {
		case !exists:
			return refuse(berth.ReasonPoolNotFound, "there is no DiskPool %q; see kubectl get diskpools", v.Name, v.Pool)
		case pool.Closed() != "":
			return refuse(berth.ReasonPoolNotReady, "its pool %s", v.Name, pool.Closed())
		case pool.Discovering() && !d.alarm.Due(pool.CreationTimestamp.Add(firstScan)):
			return refuse(berth.ReasonPoolNotReady, "pool %q is still finding its disks", v.Name, v.Pool)
		}
		request, err := claims.Request(d.newClaim(in, v), v.Name, pool.DiskPool)
		if err != nil {
			return refuse(berth.ReasonInvalidSpec, "%s", v.Name, err.Error())
		}
		volumes = append(volumes, request)
	}
	return volumes, nil
}

// fullDomains counts where the other instances' data is, whether or not they run.
func (d *decider) fullDomains(except *instance) map[string][]string {
	full := map[string][]string{}
	for _, rule := range d.spec.Spread {
		counts := map[string]int32{}
		full[rule.TopologyKey] = nil
		for _, other := range d.instances {
			node := d.machine(other.Node).Object
			if other == except || node == nil || len(other.live) == 0 {
				continue
			}
			value := node.Labels[rule.TopologyKey]
			if counts[value]++; counts[value] == rule.Max {
				full[rule.TopologyKey] = append(full[rule.TopologyKey], value)
			}
		}
	}
	return full
}

// book sets room aside for one more pod, after those ahead of it have had theirs. This only keeps
// pods from being made for room that is as good as gone; the ledger alone admits.
func (d *decider) book(f *fit) bool {
	if f.refusal != nil {
		return false
	}
	if d.booked == nil {
		d.booked = map[string]*placement.Node{}
		for i := range d.rivals {
			d.bookOn(&d.rivals[i], f.nodes)
		}
	}
	if !d.bookOn(&f.want, f.nodes) {
		return false
	}
	d.flying = append(d.flying, f.want)
	return true
}

func (d *decider) bookOn(w *want, nodes []*placement.Node) bool {
	for _, node := range nodes {
		if booked := d.booked[node.Name]; booked != nil {
			node = booked
		}
		grants := w.place(node, d.machine(node.Name).Object)
		if grants == nil {
			continue
		}
		node = node.Clone()
		for _, g := range grants {
			node.Book(g.Disk, g.Bytes, w.volumes[g.Volume].Revocable)
		}
		d.booked[node.Name] = node
		return true
	}
	return false
}

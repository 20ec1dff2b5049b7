package instance

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
)

// Want is some instances' need for room, in a form that is small enough to keep while they wait.
// The zero Want needs no room in particular, and only asks to be woken by changes.
type Want struct {
	// Count is the number of instances.
	Count int
	// MayFit says that there may be room for it now, so that those behind it should leave that alone.
	MayFit bool
	// Yields says that it might not start even with room, so that nobody should wait for it.
	Yields bool

	volumes []placement.Volume
	filter  *cluster.NodeFilter
	// node is where the instance's other volumes are, if it has any.
	node string
	// full holds, per spread key, the domains that have their most.
	full map[string][]string
}

// FitsOn reports whether a machine has room for one such instance.
func (w *Want) FitsOn(m cluster.Machine) bool { return w.place(m.Node, m.Object) != nil }

// place returns one instance's grants on a node, or nil.
func (w *Want) place(disks *placement.Node, node *corev1.Node) []placement.Grant {
	if w.filter == nil || (w.node != "" && w.node != disks.Name) || !w.filter.Allows(node) || !w.spreads(node) {
		return nil
	}
	grants, _ := placement.Place(disks, w.volumes)
	return grants
}

func (w *Want) spreads(node *corev1.Node) bool {
	for key, domains := range w.full {
		if domain, labelled := node.Labels[key]; !labelled || slices.Contains(domains, domain) {
			return false
		}
	}
	return true
}

// room is one plan's sums of disk space. They only keep pods from being made for room that is as good
// as gone; the ledger alone admits.
type room struct {
	fits []*fit
	// booked holds the nodes as they will be once rivals and this task's own pods have their room.
	booked map[string]*placement.Node
	// rivalsBooked says that booked has taken in World.Rivals.
	rivalsBooked bool
	// stalled says that a pod of the task is getting nowhere, for a reason other than room.
	stalled bool
	// watchful says that the task waits for a change on some disk.
	watchful bool

	// These are worked out once for all instances.
	blank    map[*Revision]*fit
	filters  map[*Revision]*cluster.NodeFilter
	requests map[string]placement.Volume
	orphans  map[int32][]orphan
}

func newRoom() room {
	return room{
		booked: map[string]*placement.Node{}, blank: map[*Revision]*fit{},
		filters: map[*Revision]*cluster.NodeFilter{}, requests: map[string]placement.Volume{},
	}
}

// book sets room aside for one more pod, after those ahead of it have had theirs.
func (d *decider) book(f *fit) bool {
	if f.refusal != nil || f.exhausted {
		return false
	}
	if !d.room.rivalsBooked {
		d.room.rivalsBooked = true
		for i := range d.Rivals {
			d.bookOn(&d.Rivals[i], d.Rivals[i].Count, f.nodes)
		}
	}
	if f.exhausted = d.bookOn(&f.want, 1, f.nodes) == 0; f.exhausted {
		return false
	}
	f.booked++
	return true
}

// bookOn books up to count instances, and returns how many found room.
func (d *decider) bookOn(w *Want, count int, nodes []*placement.Node) (booked int) {
	for len(nodes) > 0 && booked < count {
		node := nodes[0]
		if changed := d.room.booked[node.Name]; changed != nil {
			node = changed
		}
		grants := w.place(node, d.machine(node.Name).Object)
		if grants == nil {
			nodes = nodes[1:]
			continue
		}
		node = node.Clone()
		for _, g := range grants {
			node.Book(g.Disk, g.Bytes, w.volumes[g.Volume].Revocable)
		}
		d.room.booked[node.Name] = node
		booked++
	}
	return booked
}

// await notes that one more instance waits for a fit's room.
func (d *decider) await(f *fit) {
	f.waiting++
	d.WaitsForRoom = d.WaitsForRoom || f.want.filter != nil
	// A crowd is woken only by room that fits, so its reasons are looked at now and then.
	d.WakeIn(maxBackoff)
}

// fileWants tells the other tasks what this one is taking and waiting for. A task that cannot start
// for another reason still tries, but keeps nobody from the room.
func (d *decider) fileWants() {
	for _, f := range d.room.fits {
		want := f.want
		want.Yields = d.room.stalled || d.Refused != nil || d.neverRuns(f) != ""
		if want.Count = f.booked; want.Count > 0 && !want.Yields {
			d.InFlight = append(d.InFlight, want)
		}
		if want.Count, want.MayFit = f.waiting, f.refusal == nil; want.Count > 0 {
			d.Waiting = append(d.Waiting, want)
		}
	}
	if d.room.watchful {
		d.Waiting = append(d.Waiting, Want{})
	}
}

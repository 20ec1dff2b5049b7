package snapshot

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/kube/view"
)

// changedOn lists the handles that a ledger's change concerns, since it may have hundreds that it does not.
func changedOn(before, after *berth.DiskLedger) []string {
	if before == nil || after == nil {
		return snapshots.HandlesOn(cmp.Or(before, after))
	}
	handles := slices.Concat(snapshots.HandlesOn(before), snapshots.HandlesOn(after))
	sameDisk := func(a, b berth.DiskStatus) bool { return a.ID == b.ID && a.State == b.State }
	if len(handles) == 0 || before.Scanned() != after.Scanned() ||
		!slices.EqualFunc(before.Status.Disks, after.Status.Disks, sameDisk) {
		return handles
	}
	was, is := factsOf(before), factsOf(after)
	return slices.DeleteFunc(handles, func(h string) bool { return reflect.DeepEqual(was[h], is[h]) })
}

// facts are all that a ledger says of one snapshot.
type facts struct {
	Reservations []*berth.Reservation
	Reports      []*berth.VolumeStatus
}

func factsOf(l *berth.DiskLedger) map[string]facts {
	all, handles := map[string]facts{}, map[berth.VolumeID]berth.VolumeID{}
	for _, r := range cluster.Pointers(l.Spec.Reservations) {
		if r.Snapshot != nil {
			f := all[string(r.Snapshot.Handle)]
			f.Reservations, handles[r.ID] = append(f.Reservations, r), r.Snapshot.Handle
			all[string(r.Snapshot.Handle)] = f
		}
	}
	for _, v := range cluster.Pointers(l.Status.Volumes) {
		if v.Snapshot != nil {
			handles[v.ID] = v.Snapshot.Handle
		}
		if handle := string(handles[v.ID]); handle != "" {
			f := all[handle]
			f.Reports = append(f.Reports, v)
			all[handle] = f
		}
	}
	return all
}

// beingTaken requests the contents of those snapshots that are not whole yet.
func beingTaken(_ context.Context, before, after *berth.DiskLedger) (requests []reconcile.Request) {
	changed := sets.New(changedOn(before, after)...)
	for _, l := range []*berth.DiskLedger{before, after} {
		for _, r := range cluster.Pointers(ptr.Deref(l, berth.DiskLedger{}).Spec.Reservations) {
			if r.Is(berth.RoleNewSnapshot) && changed.Has(string(r.ID)) {
				requests = append(requests, view.Keys(r.Snapshot.Content)...)
			}
		}
	}
	return requests
}

func handlesChanged(_ context.Context, before, after *berth.DiskLedger) []reconcile.Request {
	return view.Keys(changedOn(before, after)...)
}

// handleOfContent passes over the manager's own look, which would bring a step that fails straight back.
func handleOfContent(_ context.Context, before, after *snapshots.Content) []reconcile.Request {
	unmarked := func(c *snapshots.Content) *snapshots.Content {
		c = c.DeepCopy()
		c.ResourceVersion = ""
		delete(c.Annotations, annotationLastLook)
		return c
	}
	if before != nil && after != nil && equality.Semantic.DeepEqual(unmarked(before), unmarked(after)) {
		return nil
	}
	return view.Keys(string(snapshots.Handle(before)), string(snapshots.Handle(after)))
}

func (k keeping) handleOfSnapshot(ctx context.Context, o client.Object) []reconcile.Request {
	// Reading a synced cache does not fail.
	c, _ := view.Find[snapshots.Content](ctx, k.View, "", snapshots.ContentName(o.(*snapshots.Snapshot)))
	return view.Keys(string(snapshots.Handle(c)))
}

func (k keeping) onNode(ctx context.Context, node client.Object) []reconcile.Request {
	if l, _ := view.Find[berth.DiskLedger](ctx, k.View, "", node.GetName()); l != nil {
		return view.Keys(snapshots.HandlesOn(l)...)
	}
	return nil
}

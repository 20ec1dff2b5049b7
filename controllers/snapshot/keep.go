package snapshot

import (
	"context"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// keeping's requests are named by a snapshot's handle.
type keeping struct{ *shared }

func setupKeeping(mgr ctrl.Manager, s *shared) error {
	k, each := keeping{s}, handler.EnqueueRequestsFromMapFunc
	return ctrl.NewControllerManagedBy(mgr).Named("snapshot-keep").
		Watches(&snapshots.Content{}, each(handleOf)).
		Watches(&snapshots.Snapshot{}, each(k.handleOfSnapshot)).
		Watches(&berth.DiskLedger{}, view.Changes(0, k.changed)).
		Watches(&corev1.Node{}, each(k.onNode), builder.WithPredicates(view.NodeChanged)).
		WithOptions(retry.Controller(2, 10*time.Second)).
		Complete(k)
}

func keys(handles ...string) (requests []reconcile.Request) {
	for _, handle := range handles {
		if handle != "" {
			requests = append(requests, view.Key("", handle))
		}
	}
	return requests
}

func handleOf(_ context.Context, o client.Object) []reconcile.Request {
	return keys(string(snapshots.Handle(o.(*snapshots.Content))))
}

func (k keeping) handleOfSnapshot(ctx context.Context, o client.Object) []reconcile.Request {
	// Reading a synced cache does not fail.
	c, _ := view.Find[snapshots.Content](ctx, k.view, "", snapshots.ContentName(o.(*snapshots.Snapshot)))
	return handleOf(ctx, c)
}

func (k keeping) onNode(ctx context.Context, node client.Object) []reconcile.Request {
	if l, _ := view.Find[berth.DiskLedger](ctx, k.view, "", node.GetName()); l != nil {
		return keys(handlesOn(l)...)
	}
	return nil
}

// changed requests the snapshots that a ledger's change concerns, since it may have hundreds that it does not.
func (k keeping) changed(_ context.Context, before, after *berth.DiskLedger) []reconcile.Request {
	if before == nil {
		return keys(handlesOn(after)...)
	}
	if after == nil {
		return keys(handlesOn(before)...)
	}
	handles := slices.Concat(handlesOn(before), handlesOn(after))
	sameDisk := func(a, b berth.DiskStatus) bool { return a.ID == b.ID && a.State == b.State }
	if len(handles) == 0 || before.Scanned() != after.Scanned() ||
		!slices.EqualFunc(before.Status.Disks, after.Status.Disks, sameDisk) {
		return keys(handles...)
	}
	was, is := factsOf(before), factsOf(after)
	return keys(slices.DeleteFunc(handles, func(h string) bool { return equality.Semantic.DeepEqual(was[h], is[h]) })...)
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

func (k keeping) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	w, err := k.observe(ctx, berth.VolumeID(req.Name), false)
	if err != nil {
		return ctrl.Result{}, err
	}
	upkeep := snapshots.Keep(w, k.options())
	if upkeep.NeedsLive {
		if w, err = k.observe(ctx, w.Handle, true); err != nil {
			return ctrl.Result{}, err
		}
		upkeep = snapshots.Keep(w, k.options())
	}
	err = k.carryOut(ctx, upkeep)
	for try := 0; try < maxRetries && apierrors.IsConflict(err) && len(upkeep.Ledgers) > 0; try++ {
		if upkeep, err = k.decideAgain(ctx, w); err == nil {
			err = k.carryOut(ctx, upkeep)
		}
	}
	return result(upkeep.Alarm.After, err)
}

const maxRetries = 5

// decideAgain follows a lost race for a ledger, and reads only the ledgers again. The rest takes so long to read
// that the same race would be lost for as long as other snapshots come and go.
func (k keeping) decideAgain(ctx context.Context, w *snapshots.Keeping) (upkeep *snapshots.Upkeep, err error) {
	before, later := snapshots.Copies(w.Fleet, w.Handle), &snapshots.Upkeep{}
	later.Alarm.After = time.Millisecond
	if w.Fleet, err = k.readFleet(ctx, k.view.Through(k.live), w.Handle); err != nil {
		return later, err
	}
	// A reservation that has changed is newer than the contents that would judge it.
	same := func(a, b cluster.Kept) bool { return equality.Semantic.DeepEqual(a.Reservation, b.Reservation) }
	if upkeep = snapshots.Keep(w, k.options()); upkeep.NeedsLive ||
		!slices.EqualFunc(before, snapshots.Copies(w.Fleet, w.Handle), same) {
		return later, nil
	}
	return upkeep, nil
}

// observe reads live ledgers before live contents. A reservation is then never newer than the contents
// that it is judged by.
func (k keeping) observe(ctx context.Context, handle berth.VolumeID, live bool) (w *snapshots.Keeping, err error) {
	w = &snapshots.Keeping{Handle: handle, Live: live, Snapshots: map[string]*snapshots.Snapshot{}}
	from, narrow := k.view, []client.ListOption{client.MatchingFields{byHandle: string(handle)}}
	if live {
		from, narrow = k.view.Through(k.live), nil
	}
	if w.Fleet, err = k.readFleet(ctx, from, handle); err != nil {
		return nil, err
	}
	// The one that it is taken for comes first, since it may get the handle at any moment.
	if w.Contents, err = takenFor(ctx, from, snapshots.Copies(w.Fleet, handle)); err != nil {
		return nil, err
	}
	naming, err := contents(ctx, from, handle, narrow...)
	if err != nil {
		return nil, err
	}
	for _, c := range naming {
		w.Contents = append(slices.DeleteFunc(w.Contents, func(o *snapshots.Content) bool { return o.Name == c.Name }), c)
		ref := c.Spec.VolumeSnapshotRef
		s, err := view.Find[snapshots.Snapshot](ctx, from, ref.Namespace, ref.Name)
		if err != nil {
			return nil, err
		}
		if snapshots.Names(c, s) {
			w.Snapshots[c.Name] = s
		}
	}
	if live && slices.ContainsFunc(naming, func(c *snapshots.Content) bool { return c.DeletionTimestamp != nil }) {
		if w.CRDsEnding, err = k.crdsEnding(ctx); err != nil {
			return nil, err
		}
	}
	w.Pools, err = k.view.Pools(ctx)
	return w, err
}

// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=volumesnapshots.snapshot.storage.k8s.io;volumesnapshotcontents.snapshot.storage.k8s.io,verbs=get

func (k keeping) crdsEnding(ctx context.Context) (bool, error) {
	for _, plural := range []string{"volumesnapshots", "volumesnapshotcontents"} {
		crd := &metav1.PartialObjectMetadata{}
		crd.APIVersion, crd.Kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
		err := k.live.Get(ctx, client.ObjectKey{Name: plural + "." + snapshotv1.GroupName}, crd)
		if err != nil || crd.DeletionTimestamp != nil {
			return true, client.IgnoreNotFound(err)
		}
	}
	return false, nil
}

func (k keeping) readFleet(ctx context.Context, from *view.View, handle berth.VolumeID) ([]cluster.Machine, error) {
	nodes, err := k.holders(ctx, handle)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 && from != k.view {
		return from.Fleet(ctx)
	}
	for _, node := range slices.Clone(nodes) {
		readers, err := k.view.FillingFrom(ctx, node)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, readers...)
	}
	return from.Machines(ctx, nodes)
}

func takenFor(ctx context.Context, from client.Reader, copies []cluster.Kept) ([]*snapshots.Content, error) {
	for _, held := range copies {
		if held.State == berth.Filling && held.Snapshot.Replaces == "" {
			if c, err := view.Find[snapshots.Content](ctx, from, "", held.Snapshot.Content); c != nil || err != nil {
				return []*snapshots.Content{c}, err
			}
		}
	}
	return nil, nil
}

func (k keeping) carryOut(ctx context.Context, upkeep *snapshots.Upkeep) error {
	if err := k.act(ctx, &upkeep.Step); err != nil {
		return err
	}
	for _, n := range upkeep.Notices {
		write.Event(k.events, n)
	}
	for s, why := range upkeep.Unready {
		err := write.PatchStatus(ctx, k.client, s, func(s *snapshots.Snapshot) {
			s.Status.ReadyToUse, s.Status.Error = new(false), why
		})
		if err != nil {
			return err
		}
	}
	for _, s := range upkeep.ReadyAgain {
		err := write.PatchStatus(ctx, k.client, s, func(s *snapshots.Snapshot) {
			s.Status.ReadyToUse, s.Status.Error = new(true), nil
		})
		if err != nil {
			return err
		}
	}
	for _, c := range upkeep.Free {
		if err := k.free(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

package snapshot

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/view"
)

// keeping's requests are named by a snapshot's handle.
type keeping struct{ control.Env }

func setupKeeping(env control.Env) error {
	k, each := keeping{env}, handler.EnqueueRequestsFromMapFunc
	return env.Controller("snapshot-keep", workers, 10*time.Second).
		Watches(&snapshots.Content{}, view.Changes(0, handleOfContent)).
		Watches(&snapshots.Snapshot{}, each(k.handleOfSnapshot)).
		Watches(&berth.DiskLedger{}, view.Changes(0, handlesChanged)).
		Watches(&corev1.Node{}, each(k.onNode), builder.WithPredicates(view.NodeChanged)).
		Complete(k)
}

func (k keeping) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	w, p, err := k.decide(ctx, berth.VolumeID(req.Name))
	if err != nil {
		return result(0, err)
	}
	judged := snapshots.Copies(w.Fleet, w.Handle)
	same := func(a, b cluster.Kept) bool { return equality.Semantic.DeepEqual(a.Reservation, b.Reservation) }
	err = k.Doer.DoOrRedecide(ctx, &p.Plan, func(later *berth.DiskLedger) *plan.Plan {
		w.Fleet = cluster.WithLedger(w.Fleet, later)
		if !slices.EqualFunc(judged, snapshots.Copies(w.Fleet, w.Handle), same) {
			// A reservation that has changed is newer than the contents that would judge it.
			return nil
		}
		p = snapshots.Keep(w, k.Options())
		return &p.Plan
	})
	return result(p.Alarm.After, err)
}

// decide reads live ledgers before live contents. A reservation is then never newer than the contents that it
// is judged by.
func (k keeping) decide(ctx context.Context, handle berth.VolumeID) (*snapshots.Keeping, *lifecycle.Drafts, error) {
	in := k.View.Begin(ctx)
	w := &snapshots.Keeping{Handle: handle, Pools: in.Pools()}
	readFleet(in, w)
	readContents(in, w)
	p := snapshots.Keep(w, k.Options())
	if p.Needs == 0 {
		return w, p, in.Err()
	}
	w.Has = p.Needs
	readFleet(in.Live(), w)
	readContents(in.Live(), w)
	p = snapshots.Keep(w, k.Options())
	if i := slices.IndexFunc(w.Contents, deleting); i >= 0 && len(p.Ledgers) > 0 && in.Err() == nil {
		// The data may be about to go, and a content that was made by hand a moment ago may name it.
		in.Note(k.catchUp(ctx, w.Contents[i]))
		readContents(in.Live(), w)
		p = snapshots.Keep(w, k.Options())
	}
	return w, p, in.Err()
}

func deleting(c *snapshots.Content) bool { return c.DeletionTimestamp != nil }

// readFleet reads the nodes that have a copy, and those that copy from them.
func readFleet(in *view.Reading, w *snapshots.Keeping) {
	nodes := in.Holders(w.Handle)
	// Data that the cache cannot find has been released just now, or else may be on any node.
	released := slices.ContainsFunc(w.Contents, func(c *snapshots.Content) bool {
		return c.Annotations[annotationLastLook] != "" && deleting(c)
	})
	if len(nodes) == 0 && !in.IsCached() && !released {
		w.Fleet = in.Fleet()
		return
	}
	for _, node := range slices.Clone(nodes) {
		nodes = append(nodes, in.FillingFrom(node)...)
	}
	w.Fleet = in.Machines(nodes)
}

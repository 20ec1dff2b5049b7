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
	w, live := &snapshots.Keeping{Handle: handle}, k.View.Through(k.Live)
	if err := k.observe(ctx, k.View, w); err != nil {
		return nil, nil, err
	}
	p := snapshots.Keep(w, k.Options())
	if p.Needs == 0 {
		return w, p, nil
	}
	w.Has = p.Needs
	if err := k.observe(ctx, live, w); err != nil {
		return nil, nil, err
	}
	p = snapshots.Keep(w, k.Options())
	if i := slices.IndexFunc(w.Contents, deleting); i >= 0 && len(p.Ledgers) > 0 {
		// The data may be about to go, and a content that was made by hand a moment ago may name it.
		if err := k.catchUp(ctx, w.Contents[i]); err != nil {
			return nil, nil, err
		}
		if err := k.readContents(ctx, live, w); err != nil {
			return nil, nil, err
		}
		p = snapshots.Keep(w, k.Options())
	}
	return w, p, nil
}

func deleting(c *snapshots.Content) bool { return c.DeletionTimestamp != nil }

func (k keeping) observe(ctx context.Context, from *view.View, w *snapshots.Keeping) (err error) {
	if w.Pools, err = k.View.Pools(ctx); err != nil {
		return err
	}
	if w.Fleet, err = k.readFleet(ctx, from, w); err != nil {
		return err
	}
	return k.readContents(ctx, from, w)
}

// readFleet reads the nodes that have a copy, and those that copy from them.
func (k keeping) readFleet(ctx context.Context, from *view.View, w *snapshots.Keeping) ([]cluster.Machine, error) {
	nodes, err := k.View.Holders(ctx, w.Handle)
	if err != nil {
		return nil, err
	}
	// Data that the cache cannot find has been released just now, or else may be on any node.
	released := slices.ContainsFunc(w.Contents, func(c *snapshots.Content) bool {
		return c.Annotations[annotationLastLook] != "" && deleting(c)
	})
	if len(nodes) == 0 && from != k.View && !released {
		return from.Fleet(ctx)
	}
	for _, node := range slices.Clone(nodes) {
		readers, err := k.View.FillingFrom(ctx, node)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, readers...)
	}
	return from.Machines(ctx, nodes)
}

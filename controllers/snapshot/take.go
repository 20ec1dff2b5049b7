package snapshot

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/keymutex"
	ctrl "sigs.k8s.io/controller-runtime"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/view"
)

// taking sees each content through to its handle.
type taking struct {
	control.Env
	namespaces keymutex.KeyMutex
}

func setupTaking(env control.Env) error {
	return env.Controller("snapshot-take", workers, 10*time.Second).
		For(&snapshots.Content{}).
		Watches(&berth.DiskLedger{}, view.Changes(0, beingTaken)).
		Complete(taking{env, keymutex.NewHashed(workers)})
}

func (t taking) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	c, err := view.Find[snapshots.Content](ctx, t.View, "", req.Name)
	switch {
	case !snapshots.Ours(c) || snapshots.Handle(c) != "":
		return ctrl.Result{}, err
	case c.DeletionTimestamp != nil:
		// This fails if it has got a handle since. What was copied for it goes when it has gone.
		var p plan.Plan
		snapshots.Free(&p, c)
		return result(0, t.Doer.Do(ctx, &p))
	case snapshots.Failed(c):
		return ctrl.Result{}, nil
	}
	w, err := t.observe(ctx, c)
	if err != nil {
		return ctrl.Result{}, err
	}
	step := snapshots.Take(w, t.Options())
	if len(step.Ledgers) > 0 && (capped(w) || len(w.Members) > 1) {
		// A ledger's queue knows only its own node. These take turns, so that each sees what the one before it has
		// reserved elsewhere: of the namespace's limit, or for the same group.
		namespace := c.Spec.VolumeSnapshotRef.Namespace
		t.namespaces.LockKey(namespace)
		defer t.namespaces.UnlockKey(namespace) //nolint:errcheck // It never fails.
		if w, err = t.observe(ctx, c); err != nil {
			return ctrl.Result{}, err
		}
		step = snapshots.Take(w, t.Options())
	}
	err = t.Doer.DoOrRedecide(ctx, &step.Plan, func(later *berth.DiskLedger) *plan.Plan {
		w.Update(later)
		step = snapshots.Take(w, t.Options())
		return &step.Plan
	})
	return result(step.Alarm.After, err)
}

func capped(w *snapshots.Taking) bool {
	for _, pool := range w.Pools {
		if pool.Spec.Snapshots.MaxBytesPerNamespace != nil || len(w.Allowances[pool.Name]) > 0 {
			return true
		}
	}
	return false
}

func (t taking) observe(ctx context.Context, c *snapshots.Content) (*snapshots.Taking, error) {
	in, ref := t.View.Begin(ctx), c.Spec.VolumeSnapshotRef
	w := &snapshots.Taking{Pools: in.Pools(), Allowances: map[string]cluster.Allowances{}}
	names, bad := snapshots.Together(berth.AnnotationTakenWith, c.Annotations[berth.AnnotationTakenWith], ref.Name)
	if bad != nil {
		names = []string{ref.Name}
	}
	for _, name := range names {
		m := snapshots.Member{Name: name, Content: c}
		if name != ref.Name {
			m.Content = contentOf(in, ref.Namespace, name)
		}
		if m.Content != nil {
			m.Source = sourceOf(in, m.Content)
		}
		if r := m.Source.Reservation; r != nil && w.Allowances[r.Pool] == nil {
			w.Allowances[r.Pool] = in.Allowances(r.Claim.Namespace, r.Pool)
		}
		w.Members = append(w.Members, m)
	}
	w.Fleet = in.Fleet()
	return w, in.Err()
}

// contentOf finds the content that Berth has made for a snapshot, or returns nil.
func contentOf(in *view.Reading, namespace, name string) *snapshots.Content {
	s := view.One[snapshots.Snapshot](in, namespace, name)
	if s == nil || s.Spec.Source.PersistentVolumeClaimName == nil {
		return nil
	}
	if c := view.One[snapshots.Content](in, "", snapshots.ContentName(s)); snapshots.Ours(c) && snapshots.Names(c, s) {
		return c
	}
	return nil
}

func sourceOf(in *view.Reading, c *snapshots.Content) cluster.Volume {
	namespace, name := c.Spec.VolumeSnapshotRef.Namespace, c.Annotations[berth.AnnotationClaimName]
	if claim := in.ClaimByUID(namespace, name, types.UID(c.Annotations[berth.AnnotationClaimUID])); claim != nil {
		return in.Volume(claim)
	}
	return cluster.Volume{}
}

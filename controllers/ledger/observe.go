package ledger

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/kube/view"
)

// world is what has been read for one node.
type world = lifecycle.World

// observe reads from the cache what goes with a node's ledger, which may be nil.
func (r *reconciler) observe(ctx context.Context, name string, ledger *berth.DiskLedger) (w *world, err error) {
	w = lifecycle.NewWorld(name)
	w.Ledger = ledger
	if w.Node, err = view.Find[corev1.Node](ctx, r.View, "", name); err != nil {
		return nil, err
	}
	if w.Pools, err = r.View.Pools(ctx); err != nil {
		return nil, err
	}
	pvs, err := r.View.VolumesOn(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, pv := range pvs {
		w.PVs[pv.Name] = pv
		if err := readClaim(ctx, w, r.View, lifecycle.ClaimOf(pv)); err != nil {
			return nil, err
		}
	}
	if w.Ledger == nil {
		return w, nil
	}
	if w.Static, err = r.staticOn(ctx, w.Node); err != nil {
		return nil, err
	}
	if err := r.observeReservations(ctx, w); err != nil {
		return nil, err
	}
	return w, r.observeDemands(ctx, w)
}

// observeLater is a world with a later version of its ledger. What was confirmed stands only if the agent alone
// has written since: see settle.
func (r *reconciler) observeLater(ctx context.Context, read *world, later *berth.DiskLedger) (*world, error) {
	if !equality.Semantic.DeepEqual(later.Spec, read.Ledger.Spec) {
		return r.observe(ctx, read.Name, later)
	}
	same := *read
	// The report that has overtaken a plan may say that the newer copy of what it would erase is lost.
	same.Ledger, same.Fleet = later, cluster.WithLedger(same.Fleet, later)
	return &same, nil
}

func (r *reconciler) observeReservations(ctx context.Context, w *world) error {
	for i := range w.Ledger.Spec.Reservations {
		res := &w.Ledger.Spec.Reservations[i]
		if w.Claims[res.Claim.UID] == nil {
			if err := readClaim(ctx, w, r.View, res.Claim); err != nil {
				return err
			}
		}
		if res.Is(berth.RoleMeasuring) {
			op, err := view.Find[berth.VolumeOperation](ctx, r.View, "", res.Import.Operation)
			if err != nil {
				return err
			}
			w.Importing[res.Import.Operation] = op != nil && !operation.Finished(op)
		}
		if res.Revoked {
			pods, err := r.View.Users(ctx, res.Claim.Namespace, res.Claim.Name)
			if err != nil {
				return err
			}
			named, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.View, res.Claim.Namespace, res.Claim.Name)
			if err != nil {
				return err
			}
			w.InUse[res.ID] = lifecycle.InUse(res, named, pods)
		}
	}
	return r.observeTrash(ctx, w)
}

func (r *reconciler) observeDemands(ctx context.Context, w *world) error {
	selecting, err := r.View.Selecting(ctx, w.Name)
	if err != nil {
		return err
	}
	served := sets.New[types.UID]()
	for _, c := range selecting {
		if claims.StandsIn(c, selecting) {
			source, err := r.View.Source(ctx, c)
			if err != nil {
				return err
			}
			w.PopulatorClaims = append(w.PopulatorClaims, cluster.PopulatorClaim{Claim: c, Source: source})
			continue
		}
		pod, err := r.View.Consumer(ctx, c)
		if err != nil {
			return err
		}
		pool, _ := cluster.PoolOf(w.Pools, c)
		switch {
		case claims.Alone(c) && (pod == nil || cluster.BindsAtOnce(pool.ClassOf(c))):
			pod = claims.PodFor(c, pod)
		case pod == nil || served.Has(pod.UID):
			continue
		default:
			served.Insert(pod.UID)
		}
		d, err := r.View.Demand(ctx, pod, w.Pools)
		if err != nil {
			return err
		}
		w.Demands = append(w.Demands, d)
	}
	slices.SortStableFunc(w.Demands, func(a, b *cluster.Demand) int {
		return cmp.Compare(scheduling.PodPriority(b.Pod), scheduling.PodPriority(a.Pod))
	})
	return nil
}

func readClaim(ctx context.Context, w *world, from client.Reader, ref berth.ClaimRef) error {
	if ref.Name == "" || ref.Namespace == "" {
		return nil
	}
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, from, ref.Namespace, ref.Name)
	if err != nil {
		return err
	}
	delete(w.Claims, ref.UID)
	if c != nil && c.UID == ref.UID {
		w.Claims[ref.UID] = c
	}
	return nil
}

// confirm replaces cached objects with the API server's.
func (r *reconciler) confirm(ctx context.Context, w *world, lookups []lifecycle.Lookup) error {
	for _, lookup := range lookups {
		pv, err := view.Find[corev1.PersistentVolume](ctx, r.Live, "", lookup.PV)
		if err != nil {
			return err
		}
		delete(w.PVs, lookup.PV)
		if pv != nil {
			w.PVs[lookup.PV] = pv
		}
		if err := readClaim(ctx, w, r.Live, lookup.Claim); err != nil {
			return err
		}
		w.Confirmed[lookup] = true
	}
	return r.observeAwaited(ctx, w, lookups)
}

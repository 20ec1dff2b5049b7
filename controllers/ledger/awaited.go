package ledger

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/kube/view"
)

// requesters are the objects of one namespace that can ask for a copy of a claim.
type requesters struct {
	claims    []*corev1.PersistentVolumeClaim
	snapshots []*snapshots.Snapshot
}

// observeAwaited finds the clones and snapshots that need the volumes of claims that have just been found gone.
func (r *reconciler) observeAwaited(ctx context.Context, w *world, lookups []lifecycle.Lookup) error {
	var deleted []*corev1.PersistentVolume
	for _, lookup := range lookups {
		ref, pv := lookup.Claim, w.PVs[lookup.PV]
		if pv == nil || ref.UID == "" || lifecycle.ClaimOf(pv).UID != ref.UID || w.Claims[ref.UID] != nil {
			continue
		}
		cached, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.View, ref.Namespace, ref.Name)
		if err != nil {
			return err
		}
		if cached != nil && cached.UID == ref.UID {
			// A cache that has not seen the deletion may not have seen a clone from just before it either.
			w.Awaited[ref.UID] = nil
		} else {
			deleted = append(deleted, pv)
		}
	}
	byNamespace := map[string]*requesters{}
	for _, pv := range deleted {
		ref := pv.Spec.ClaimRef
		if byNamespace[ref.Namespace] == nil {
			var err error
			if byNamespace[ref.Namespace], err = r.readRequesters(ctx, ref.Namespace); err != nil {
				return err
			}
		}
		all := byNamespace[ref.Namespace]
		if waiting := transfer.Awaiting(pv, all.claims, all.snapshots, w.Pools, time.Now()); len(waiting) > 0 {
			w.Awaited[ref.UID] = waiting
		}
	}
	return nil
}

// readRequesters reads snapshots live, since nothing orders their cache with that of the claims.
func (r *reconciler) readRequesters(ctx context.Context, namespace string) (*requesters, error) {
	claims, err := view.List[corev1.PersistentVolumeClaim](ctx, r.View, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	all, err := view.List[snapshots.Snapshot](ctx, r.Live, client.InNamespace(namespace))
	if noCRDs := meta.IsNoMatchError(err) || apierrors.IsNotFound(err); err != nil && !noCRDs {
		return nil, err
	}
	return &requesters{claims, all}, nil
}

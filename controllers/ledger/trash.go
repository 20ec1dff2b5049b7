package ledger

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/kube/view"
)

const (
	// bySpare indexes ledgers by the data of which they have a copy that awaits a verdict.
	bySpare = "berth.spare"
	// byRestoring indexes unfinished restores by their nodes.
	byRestoring = "berth.restoring"
)

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		indexer.IndexField(ctx, &corev1.PersistentVolume{}, byStaticHost, staticHosts),
		indexer.IndexField(ctx, &berth.DiskLedger{}, bySpare, func(o client.Object) (keys []string) {
			for _, res := range cluster.Pointers(o.(*berth.DiskLedger).Spec.Reservations) {
				if res.AwaitsVerdict() {
					keys = append(keys, res.DataKey())
				}
			}
			return keys
		}),
		indexer.IndexField(ctx, &berth.VolumeOperation{}, byRestoring, func(o client.Object) []string {
			if op := o.(*berth.VolumeOperation); op.Spec.Restore != nil && !operation.Finished(op) {
				return operation.Nodes(&op.Spec)
			}
			return nil
		}),
	)
}

// withSpares requests the nodes that have a spare copy of some data.
func (r *reconciler) withSpares(ctx context.Context, dataKey string) ([]reconcile.Request, error) {
	ledgers, err := view.List[berth.DiskLedger](ctx, r.View, client.MatchingFields{bySpare: dataKey})
	return view.KeysOf(ledgers), err
}

// sparesOfLeavers requests the nodes that have a spare copy of a volume that is released, or has just been dropped.
func (r *reconciler) sparesOfLeavers(ctx context.Context, before, after *berth.DiskLedger) (all []reconcile.Request) {
	if before == nil {
		return nil
	}
	standing := sets.New[berth.VolumeID]()
	if after != nil {
		for _, res := range cluster.Pointers(after.Spec.Reservations) {
			if res.State != berth.Released {
				standing.Insert(res.ID)
			}
		}
	}
	for _, res := range cluster.Pointers(before.Spec.Reservations) {
		if !standing.Has(res.ID) {
			requests, _ := r.withSpares(ctx, res.DataKey()) // Reading a synced cache does not fail.
			all = append(all, requests...)
		}
	}
	return all
}

// observeTrash reads what keeps released volumes from being cut down, erased or taken off the books.
func (r *reconciler) observeTrash(ctx context.Context, w *world) error {
	for _, res := range cluster.Pointers(w.Ledger.Spec.Reservations) {
		if res.Release == nil || !res.Release.Unwanted {
			continue
		}
		holders, err := r.withSpares(ctx, res.DataKey())
		if err != nil {
			return err
		}
		w.HasSpares[res.DataKey()] = len(holders) > 0
	}
	w.WrittenUntil = r.forced.writtenUntil(w)
	restores, err := view.List[berth.VolumeOperation](ctx, r.View, client.MatchingFields{byRestoring: w.Name})
	for _, op := range restores {
		for _, source := range op.Spec.Restore.Volumes {
			w.Restoring[source.ID] = true
		}
	}
	return err
}

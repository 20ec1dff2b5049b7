package ledger

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/kube/view"
)

// observeAwaited finds the clones and snapshots that need the volumes of claims that have just been found gone.
func (r *reconciler) observeAwaited(in *view.Reading, w *world, lookups []lifecycle.Lookup) {
	deleted := map[string][]*corev1.PersistentVolume{}
	for _, lookup := range lookups {
		ref, pv := lookup.Claim, w.PVs[lookup.PV]
		if pv == nil || ref.UID == "" || lifecycle.ClaimOf(pv).UID != ref.UID || w.Claims[ref.UID] != nil {
			continue
		}
		cached := view.One[corev1.PersistentVolumeClaim](in, ref.Namespace, ref.Name)
		if cached != nil && cached.UID == ref.UID {
			// A cache that has not seen the deletion may not have seen a clone from just before it either.
			w.Awaited[ref.UID] = nil
		} else {
			deleted[ref.Namespace] = append(deleted[ref.Namespace], pv)
		}
	}
	for namespace, pvs := range deleted {
		clones := view.All[corev1.PersistentVolumeClaim](in, client.InNamespace(namespace))
		// Live, since nothing orders their cache with that of the claims.
		snapshots := in.Live().Snapshots(namespace)
		for _, pv := range pvs {
			if waiting := transfer.Awaiting(pv, clones, snapshots, w.Pools, time.Now()); len(waiting) > 0 {
				w.Awaited[pv.Spec.ClaimRef.UID] = waiting
			}
		}
	}
}

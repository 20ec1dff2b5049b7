package ledger

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

// world is all that a decision for one node rests on.
type world struct {
	name string
	// ledger and node are nil if they do not exist.
	ledger *berth.DiskLedger
	node   *corev1.Node
	pools  map[string]cluster.Pool
	// pvs holds the node's PersistentVolumes by name, and any other that has a name it needs.
	pvs    map[string]*corev1.PersistentVolume
	claims map[types.UID]*corev1.PersistentVolumeClaim
	// demands are in the order in which they are served.
	demands []*cluster.Demand
	// inUse holds the revoked volumes that a pod still has.
	inUse map[berth.VolumeID]bool
	// confirmed holds what has been read from the API server itself.
	confirmed       map[doubt]bool
	ledgerConfirmed bool
}

// doubt names a PersistentVolume and a claim whose cached state, or absence, is not good enough.
type doubt struct {
	pv    string
	claim berth.ClaimRef
}

func (r *reconciler) observe(ctx context.Context, name string) (w *world, err error) {
	w = &world{
		name: name, pvs: map[string]*corev1.PersistentVolume{}, claims: map[types.UID]*corev1.PersistentVolumeClaim{},
		inUse: map[berth.VolumeID]bool{}, confirmed: map[doubt]bool{},
	}
	if w.ledger, err = view.Find[berth.DiskLedger](ctx, r.view, "", name); err != nil {
		return nil, err
	}
	w.ledger = r.written.Newest(client.ObjectKey{Name: name}, w.ledger)
	if w.node, err = view.Find[corev1.Node](ctx, r.view, "", name); err != nil {
		return nil, err
	}
	if w.pools, err = r.view.Pools(ctx); err != nil {
		return nil, err
	}
	pvs, err := r.view.VolumesOn(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, pv := range pvs {
		w.pvs[pv.Name] = pv
		if err := w.readClaim(ctx, r.view, claimOf(pv)); err != nil {
			return nil, err
		}
	}
	if w.ledger == nil {
		return w, nil
	}
	if err := r.observeReservations(ctx, w); err != nil {
		return nil, err
	}
	return w, r.observeDemands(ctx, w)
}

func (r *reconciler) observeReservations(ctx context.Context, w *world) error {
	for i := range w.ledger.Spec.Reservations {
		res := &w.ledger.Spec.Reservations[i]
		if w.claims[res.Claim.UID] == nil {
			if err := w.readClaim(ctx, r.view, res.Claim); err != nil {
				return err
			}
		}
		if res.Revoked {
			pods, err := r.view.Users(ctx, res.Claim.Namespace, res.Claim.Name)
			if err != nil {
				return err
			}
			w.inUse[res.ID] = len(pods) > 0
		}
	}
	return nil
}

func (r *reconciler) observeDemands(ctx context.Context, w *world) error {
	selecting, err := r.view.Selecting(ctx, w.name)
	if err != nil {
		return err
	}
	for _, c := range selecting {
		pod, err := r.view.Consumer(ctx, c)
		if err != nil {
			return err
		}
		if pod == nil || slices.ContainsFunc(w.demands, func(d *cluster.Demand) bool { return d.Pod.UID == pod.UID }) {
			continue
		}
		d, err := r.view.Demand(ctx, pod, w.pools)
		if err != nil {
			return err
		}
		w.demands = append(w.demands, d)
	}
	slices.SortStableFunc(w.demands, func(a, b *cluster.Demand) int {
		return cmp.Compare(scheduling.PodPriority(b.Pod), scheduling.PodPriority(a.Pod))
	})
	return nil
}

func claimOf(pv *corev1.PersistentVolume) berth.ClaimRef {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return berth.ClaimRef{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
	}
	return berth.ClaimRef{}
}

func (w *world) readClaim(ctx context.Context, from client.Reader, ref berth.ClaimRef) error {
	if ref.Name == "" || ref.Namespace == "" {
		return nil
	}
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, from, ref.Namespace, ref.Name)
	if err != nil {
		return err
	}
	if delete(w.claims, ref.UID); c != nil && c.UID == ref.UID {
		w.claims[ref.UID] = c
	}
	return nil
}

// confirm replaces cached objects with the API server's. The ledger is read first: a PersistentVolume
// is deleted only after its release is recorded, so one found absent after that was not released here.
func (r *reconciler) confirm(ctx context.Context, w *world, doubts []doubt) (err error) {
	if !w.ledgerConfirmed {
		if w.ledger, err = view.Find[berth.DiskLedger](ctx, r.live, "", w.name); err != nil || w.ledger == nil {
			return err
		}
		w.ledgerConfirmed = true
		// The newer ledger may ask for other things, so the decision is made again first.
		return r.observeReservations(ctx, w)
	}
	for _, d := range doubts {
		pv, err := view.Find[corev1.PersistentVolume](ctx, r.live, "", d.pv)
		if err != nil {
			return err
		}
		if delete(w.pvs, d.pv); pv != nil {
			w.pvs[d.pv] = pv
		}
		if err := w.readClaim(ctx, r.live, d.claim); err != nil {
			return err
		}
		w.confirmed[d] = true
	}
	return nil
}

// located groups the node's PersistentVolumes by the volume that they point at.
func (w *world) located() map[berth.VolumeID][]*corev1.PersistentVolume {
	byID := make(map[berth.VolumeID][]*corev1.PersistentVolume, len(w.pvs))
	for _, pv := range w.pvs {
		if at, ours := volumes.Locate(pv); ours && at.Node == w.name {
			byID[at.ID] = append(byID[at.ID], pv)
		}
	}
	for _, pvs := range byID {
		slices.SortFunc(pvs, func(a, b *corev1.PersistentVolume) int { return cmp.Compare(a.Name, b.Name) })
	}
	return byID
}

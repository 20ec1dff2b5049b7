package handback

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/steering"
	"berth.dev/berth/internal/kube/view"
)

// mayWait is false for a claim that has a volume of the size that it asks for.
func mayWait(c *corev1.PersistentVolumeClaim) bool {
	return c.Spec.VolumeName == "" || claims.AsksToGrow(c)
}

// observe returns nil for a claim that waits for nothing from Berth.
func (r *reconciler) observe(ctx context.Context, key client.ObjectKey, now time.Time) (*steering.World, error) {
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.View, key.Namespace, key.Name)
	if c == nil || c.DeletionTimestamp != nil || !mayWait(c) {
		return nil, err
	}
	if c.Spec.VolumeName != "" {
		return r.observeGrowth(ctx, c)
	}
	pools, err := r.View.Pools(ctx)
	if err != nil {
		return nil, err
	}
	_, refusal, ours, err := r.View.Request(ctx, c, c.Name, pools, nil)
	if !ours {
		return nil, err
	}
	w := &steering.World{Claim: c, Diagnosis: diagnosis.Advise(refusal)}
	if node := claims.SelectedNode(c); node != "" {
		if w.Chosen, err = r.View.Machine(ctx, node); err != nil {
			return nil, err
		}
		selecting, err := r.View.Selecting(ctx, node)
		if err != nil {
			return nil, err
		}
		w.PopulatorClaim = claims.StandsIn(c, selecting)
	}
	if err = r.observeDemands(ctx, w, pools); err == nil && w.NeedsFleet(now, r.grace) {
		w.Fleet, err = r.fleet.Get(ctx)
	}
	return w, err
}

func (r *reconciler) observeDemands(ctx context.Context, w *steering.World, pools map[string]cluster.Pool) error {
	c := w.Claim
	class, err := view.Find[storagev1.StorageClass](ctx, r.View, "", claims.Class(c))
	if err != nil {
		return err
	}
	w.Immediate = cluster.BindsAtOnce(class)
	if !w.Immediate && w.Chosen.Inventory != nil && w.Chosen.ForClaim(c.UID) != nil {
		// It is admitted, and each further step of its volume brings it here again.
		return nil
	}
	pod, err := r.View.Consumer(ctx, c)
	if pod != nil {
		w.Demand, err = r.View.Demand(ctx, pod, pools)
	}
	if err != nil || (pod != nil && !w.Immediate) {
		return err
	}
	if w.Alone, err = r.View.Demand(ctx, claims.PodFor(c, pod), pools); err != nil {
		return err
	}
	if w.Immediate || claims.SelectedNode(c) == "" || claims.Alone(c) {
		return nil
	}
	// The cache drops the record of who wrote what.
	whole, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.Live, c.Namespace, c.Name)
	if whole == nil {
		return err
	}
	if whole.ResourceVersion != c.ResourceVersion {
		return apierrors.NewConflict(corev1.Resource("persistentvolumeclaims"), c.Name, errors.New("the cache is behind"))
	}
	w.ChosenByTool = claims.ChosenByTool(whole)
	return nil
}

// observeGrowth returns nil unless the claim asks for more than its disk can give.
func (r *reconciler) observeGrowth(ctx context.Context, c *corev1.PersistentVolumeClaim) (*steering.World, error) {
	v, err := r.View.Volume(ctx, c)
	if err != nil || v.Reservation == nil {
		return nil, err
	}
	if answer := diagnosis.OfGrowth(v); answer != nil {
		return &steering.World{Claim: c, Diagnosis: answer, BeyondDisk: diagnosis.BeyondDisk(v)}, nil
	}
	return nil, nil
}

package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/volumes"
)

// Demand reads a pod's claims.
func (v *View) Demand(ctx context.Context, pod *corev1.Pod, pools map[string]cluster.Pool) (*cluster.Demand, error) {
	d := &cluster.Demand{Pod: pod}
	var names, seen []string
	for volume, name := range claims.Of(pod) {
		names = append(names, volume)
		if slices.Contains(seen, name) {
			continue
		}
		seen = append(seen, name)
		if err := v.addClaim(ctx, d, volume, name, pools); err != nil {
			return nil, err
		}
	}
	d.AwaitMove()
	if len(d.Volumes) > berth.MaxVolumesPerPod {
		d.Refuse(berth.ReasonUnsupportedClaim,
			"the pod has %d of Berth's volumes, and the limit is %d", len(d.Volumes), berth.MaxVolumesPerPod)
	}
	for _, volume := range d.Volumes {
		for _, other := range volume.SeparateFrom {
			if volume.On == "" && !slices.Contains(names, other) {
				d.Refuse(berth.ReasonUnsupportedClaim, "%s of volume %q names %q, and the pod has no such volume",
					berth.AnnotationSeparateFrom, volume.Name, other)
			}
		}
	}
	return d, nil
}

func (v *View) addClaim(
	ctx context.Context, d *cluster.Demand, volume, name string, pools map[string]cluster.Pool,
) error {
	c, err := Find[corev1.PersistentVolumeClaim](ctx, v, d.Pod.Namespace, name)
	if err != nil {
		return err
	}
	if c == nil || c.DeletionTimestamp != nil {
		d.Partial = true
		d.Refuse(berth.ReasonProvisioningFailed, "the pod's claim %s is gone or being deleted", name)
		return nil
	}
	if claims.Moving(c) {
		d.Moving = name
	}
	pv, err := Find[corev1.PersistentVolume](ctx, v, "", cmp.Or(c.Spec.VolumeName, volumes.Name(c.UID)))
	if err != nil {
		return err
	}
	if at, ours := volumes.Locate(pv); ours {
		d.Node = at.Node
		d.Claims = append(d.Claims, c)
		d.Volumes = append(d.Volumes, placement.Volume{Name: volume, On: at.Disk, SeparateFrom: claims.SeparateFrom(c)})
	}
	if pv != nil || c.Spec.VolumeName != "" {
		return nil
	}
	d.Unbound = append(d.Unbound, c)
	request, refusal, ours, err := v.Request(ctx, c, volume, pools, d.Pod)
	if ours && refusal == nil && err == nil && !claims.Refilled(d.Pod, volume) {
		refusal, err = v.addSource(ctx, d, c, &request)
	}
	if ours && refusal == nil && err == nil {
		refusal, err = v.unlessReserved(ctx, c)
	}
	if ours {
		d.Claims, d.Volumes = append(d.Claims, c), append(d.Volumes, request)
	}
	if pool, found := cluster.PoolOf(pools, c); found {
		d.Classes = append(d.Classes, pool.ClassOf(c))
	}
	if refusal != nil {
		d.Refuse(refusal.Reason, "claim %s: %s", c.Name, refusal.Message)
	}
	return err
}

// unlessReserved is overQuota for a claim that may have its reservation already, which it then keeps.
func (v *View) unlessReserved(ctx context.Context, c *corev1.PersistentVolumeClaim) (*berth.Cause, error) {
	refusal, err := v.overQuota(ctx, c)
	if refusal == nil || err != nil {
		return nil, err
	}
	chosen, err := v.locate(ctx, c)
	if chosen.Reservation != nil {
		return nil, err
	}
	return refusal, err
}

// addSource says what fills a claim that has a data source and no reservation, or why nothing can.
func (v *View) addSource(
	ctx context.Context, d *cluster.Demand, c *corev1.PersistentVolumeClaim, request *placement.Volume,
) (*berth.Cause, error) {
	if kind, _ := claims.Source(c); kind == claims.NoSource {
		return nil, nil
	}
	chosen, err := v.locate(ctx, c)
	if err != nil || chosen.Reservation != nil {
		return nil, err
	}
	source, err := v.Source(ctx, c)
	if d.Sources == nil {
		d.Sources = map[string]cluster.Source{}
	}
	d.Sources[c.Name], request.Near, request.Footprint = source, source.Near(), source.Footprint
	if source.Refusal == nil && chosen.Inventory != nil && chosen.Ledger.Scanned() && chosen.CannotCopy() != "" {
		why := fmt.Sprintf("the agent on %s %s", chosen.Node.Name, chosen.CannotCopy())
		return &berth.Cause{Reason: berth.ReasonSourceNotReady, Message: why}, err
	}
	return source.Refusal, err
}

// Request reads one unbound claim. It reports whether the claim is Berth's, and why no node could
// serve it. The pod may be nil.
func (v *View) Request(
	ctx context.Context, c *corev1.PersistentVolumeClaim, volume string, pools map[string]cluster.Pool, pod *corev1.Pod,
) (request placement.Volume, refusal *berth.Cause, ours bool, err error) {
	if claims.Class(c) == "" {
		return request, nil, false, nil
	}
	class, err := Find[storagev1.StorageClass](ctx, v, "", claims.Class(c))
	if !cluster.Ours(class) {
		return request, nil, false, err
	}
	request.Name = volume
	name := cluster.PoolOfClass(class)
	pool, exists := pools[name]
	switch unsupported := cluster.CheckClass(class); {
	case unsupported != nil:
		refusal = berth.Because(berth.ReasonUnsupportedClaim, "%v", unsupported)
	case cluster.Handmade(class) && cluster.BindsAtOnce(class) && len(claims.SeparateFrom(c)) > 0:
		refusal = berth.Because(berth.ReasonUnsupportedClaim,
			"%s needs a StorageClass with WaitForFirstConsumer", berth.AnnotationSeparateFrom)
	case !exists && !cluster.Handmade(class):
		refusal = berth.Because(berth.ReasonPoolNotFound,
			"there is no DiskPool %q, and the StorageClass has no parameter %s to name another", name, berth.ParameterPool)
	case !exists:
		refusal = berth.Because(berth.ReasonPoolNotFound, "there is no DiskPool %q", name)
	case pool.Closed() == "" && pool.ClassOf(c) == nil:
		// The class came after the pools were read. Without it, the claim would get the pool's reclaim policy.
		refusal = berth.Because(berth.ReasonPoolNotReady, "StorageClass %q has only just been made", class.Name)
	case pool.Closed() != "":
		refusal = berth.Because(berth.ReasonPoolNotReady, "pool %q %s", name, pool.Closed())
	default:
		refusal = diagnosis.StandsForData(c, pod)
	}
	if refusal != nil {
		return request, refusal, true, nil
	}
	if request, err = pool.Request(c, volume); err != nil {
		refusal = &berth.Cause{Reason: berth.ReasonUnsupportedClaim, Message: err.Error()}
	}
	return request, refusal, true, nil
}

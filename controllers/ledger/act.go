package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/telemetry"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/write"
)

// publish creates PersistentVolumes. Within a group they go in claim-name order and stop at the
// first that fails, so of two groups that race for a pod, one gets every name.
func (r *reconciler) publish(ctx context.Context, w *world, p *lifecycle.Plan) error {
	var errs []error
	created := false
	unpublished := func(res *berth.Reservation) bool { return slices.Contains(p.Publish, res.ID) }
	for _, group := range lifecycle.Groups(&p.Ledger.Spec, unpublished) {
		err := r.announceSizes(ctx, w, group)
		for _, res := range group {
			if err == nil {
				err = r.createVolume(ctx, w, p.Ledger, res)
				created = created || err == nil
			}
		}
		errs = append(errs, err)
	}
	if created {
		// Recorded at once: until then nothing shows that these are not copies from a backup.
		errs = append(errs, r.ledgers.Update(ctx, p.Ledger, nil))
	}
	return errors.Join(errs...)
}

func (r *reconciler) createVolume(ctx context.Context, w *world, l *berth.DiskLedger, res *berth.Reservation) error {
	if err := lifecycle.Apply(res, lifecycle.Publish, lifecycle.Manager); err != nil {
		return err
	}
	c := w.Claims[res.Claim.UID]
	pv := volumes.New(l, res, c.Spec.AccessModes)
	pv.Spec.StorageClassName = claims.Class(c)
	if err := r.client.Create(ctx, pv); err != nil {
		return fmt.Errorf("creating the PersistentVolume of %s: %w", res.Claim, err)
	}
	res.PV = pv.UID
	if since, timed := r.reservedAt.LoadAndDelete(res.ID); timed {
		telemetry.Admitted(res.Pool, time.Since(since.(time.Time)))
	}
	write.Event(r.events, notice.Notice{
		Regarding: c, Type: corev1.EventTypeNormal, Reason: berth.ReasonProvisioned,
		Message: fmt.Sprintf("volume %s has %s on %s (%s)", res.ID, bytesize.Down(res.Bytes), res.Path, l.Name),
	})
	return nil
}

// announceSizes tells a task's pod the size of a Mount disk. It comes before the PersistentVolumes
// because no container can start before them.
func (r *reconciler) announceSizes(ctx context.Context, w *world, group []*berth.Reservation) error {
	for _, res := range group {
		if res.Claim.Task == "" {
			continue
		}
		pod, err := r.view.Consumer(ctx, w.Claims[res.Claim.UID])
		if err != nil {
			return err
		}
		key, size := berth.AnnotationBytesPrefix+res.Claim.Volume, strconv.FormatInt(res.Bytes, 10)
		if pod != nil && pod.Labels[berth.LabelTask] == res.Claim.Task && pod.Annotations[key] != size {
			if err := client.IgnoreNotFound(write.Annotate(ctx, r.client, pod, map[string]string{key: size})); err != nil {
				return fmt.Errorf("telling pod %s its volume's size: %w", pod.Name, err)
			}
		}
	}
	return nil
}

// tidy does the rest of a plan. One failure holds up nothing else.
func (r *reconciler) tidy(ctx context.Context, p *lifecycle.Plan) error {
	var errs []error
	for _, pv := range p.Protect {
		errs = append(errs, write.Patch(ctx, r.client, pv, func(pv *corev1.PersistentVolume) {
			controllerutil.AddFinalizer(pv, berth.FinalizerRelease)
		}))
	}
	for _, pv := range p.Unprotect {
		errs = append(errs, r.unprotect(ctx, pv))
	}
	for _, pv := range p.Discard {
		err := r.unprotect(ctx, pv)
		if err == nil && pv.DeletionTimestamp == nil {
			err = write.Delete(ctx, r.client, pv)
		}
		errs = append(errs, err)
	}
	for c, data := range p.Begun {
		errs = append(errs, client.IgnoreNotFound(write.Annotate(ctx, r.client, c, claims.SourceMark(c, data))))
	}
	for _, grown := range p.Resize {
		errs = append(errs, r.resize(ctx, grown))
	}
	return errors.Join(errs...)
}

func (r *reconciler) unprotect(ctx context.Context, pv *corev1.PersistentVolume) error {
	if !controllerutil.ContainsFinalizer(pv, berth.FinalizerRelease) {
		return nil
	}
	return client.IgnoreNotFound(write.Patch(ctx, r.client, pv, func(pv *corev1.PersistentVolume) {
		controllerutil.RemoveFinalizer(pv, berth.FinalizerRelease)
	}))
}

// resize writes the claim's status too, because the kubelet does so only for a mounted volume, and late.
func (r *reconciler) resize(ctx context.Context, grown lifecycle.Resize) error {
	size := corev1.ResourceList{corev1.ResourceStorage: volumes.Quantity(grown.Bytes)}
	if grown.PV.Spec.Capacity.Storage().Value() < grown.Bytes {
		err := write.Patch(ctx, r.client, grown.PV, func(pv *corev1.PersistentVolume) { pv.Spec.Capacity = size })
		if err != nil {
			return err
		}
	}
	return write.PatchStatus(ctx, r.client, grown.Claim, func(c *corev1.PersistentVolumeClaim) {
		claims.MarkGrown(c, *size.Storage())
	})
}

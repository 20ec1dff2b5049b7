package view

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/core/volumes"
)

// SourceClaim finds the claim that a clone or a snapshot means by a name, or returns nil. That is the one that
// had the name when it was asked for, even if a StatefulSet has made an empty one since. Objects are dated in
// whole seconds, and a claim that was made in the very second of the request counts as the newer.
func (v *View) SourceClaim(
	ctx context.Context, namespace, name string, asked metav1.Time,
) (*corev1.PersistentVolumeClaim, error) {
	present, err := Find[corev1.PersistentVolumeClaim](ctx, v, namespace, name)
	if err != nil || (present != nil && present.CreationTimestamp.Before(&asked)) {
		return present, err
	}
	pvs, err := v.volumesOfName(ctx, namespace, name)
	pvs = slices.DeleteFunc(pvs, func(pv *corev1.PersistentVolume) bool {
		return present != nil && pv.Spec.ClaimRef.UID == present.UID
	})
	if deleted := transfer.ClaimWhenAsked(asked, pvs, time.Now()); deleted != nil {
		return deleted, err
	}
	return present, err
}

// ClaimByUID finds a claim, or what its PersistentVolume remembers of it. It returns nil if both are gone.
func (v *View) ClaimByUID(
	ctx context.Context, namespace, name string, uid types.UID,
) (*corev1.PersistentVolumeClaim, error) {
	present, err := Find[corev1.PersistentVolumeClaim](ctx, v, namespace, name)
	if err != nil || (present != nil && present.UID == uid) {
		return present, err
	}
	pvs, err := v.volumesOfName(ctx, namespace, name)
	for _, pv := range pvs {
		if pv.Spec.ClaimRef.UID == uid {
			return transfer.DeletedClaim(pv), nil
		}
	}
	return nil, err
}

// volumesOfName lists Berth's PersistentVolumes whose claims have, or had, a name.
func (v *View) volumesOfName(ctx context.Context, namespace, name string) ([]*corev1.PersistentVolume, error) {
	var list corev1.PersistentVolumeList
	options := []client.ListOption{client.UnsafeDisableDeepCopy}
	if v == v.cache {
		options = append(options, client.MatchingFields{byClaim: berth.ClaimRef{Namespace: namespace, Name: name}.String()})
	}
	if err := v.List(ctx, &list, options...); err != nil {
		return nil, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	return slices.DeleteFunc(cluster.Pointers(list.Items), func(pv *corev1.PersistentVolume) bool {
		ref := pv.Spec.ClaimRef
		if ref == nil || ref.Namespace != namespace || ref.Name != name || ref.UID == "" {
			return true
		}
		_, ours := volumes.Locate(pv)
		return !ours
	}), nil
}

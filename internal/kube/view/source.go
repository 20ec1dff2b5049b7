package view

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/core/volumes"
)

// Source finds what a clone is filled from. It is zero for any other claim.
func (v *View) Source(ctx context.Context, c *corev1.PersistentVolumeClaim) (cluster.Source, error) {
	switch kind, name := claims.Source(c); kind {
	case claims.FromClaim:
		var from cluster.Volume
		original, err := v.SourceClaim(ctx, c.Namespace, name, c.CreationTimestamp)
		if original != nil {
			from, err = v.locate(ctx, original)
		}
		return transfer.Unchanged(c, transfer.FromClaim(c, from)), err
	case claims.FromSnapshot:
		stored, err := v.Snapshot(ctx, c.Namespace, name)
		return transfer.Unchanged(c, transfer.FromSnapshot(stored, claims.Bytes(c))), err
	default:
		return cluster.Source{}, nil
	}
}

// Snapshot follows a VolumeSnapshot to its disk.
func (v *View) Snapshot(ctx context.Context, namespace, name string) (s transfer.Stored, err error) {
	if s.Name = name; len(validation.IsDNS1123Subdomain(name)) > 0 {
		// It cannot exist, and a client would refuse to ask.
		return s, nil
	}
	s.Snapshot, err = Find[snapshots.Snapshot](ctx, v, namespace, name)
	if s.NoCRDs = meta.IsNoMatchError(err); s.NoCRDs {
		return s, nil
	}
	if s.Snapshot == nil {
		return s, err
	}
	if s.Content, err = Find[snapshots.Content](ctx, v, "", snapshots.ContentName(s.Snapshot)); s.Content == nil {
		return s, err
	}
	if handle := snapshots.Handle(s.Content); handle != "" {
		s.Fleet, err = v.copiesOf(ctx, handle)
	}
	return s, err
}

// copiesOf reads the nodes that have a copy of a snapshot.
func (v *View) copiesOf(ctx context.Context, handle berth.VolumeID) ([]cluster.Machine, error) {
	if v.cache == nil {
		return v.Fleet(ctx)
	}
	nodes, err := v.Holders(ctx, handle)
	if err != nil {
		return nil, err
	}
	fleet, err := v.Machines(ctx, nodes)
	if _, missing := snapshots.Find(fleet, handle); err == nil && missing != "" && v != v.cache {
		// It may be on a node that the cache has not heard of it from, and a rollback would fail for good.
		return v.Fleet(ctx)
	}
	return fleet, err
}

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
	var options []client.ListOption
	if v == v.cache {
		options = append(options, client.MatchingFields{byClaim: berth.ClaimRef{Namespace: namespace, Name: name}.String()})
	}
	pvs, err := List[corev1.PersistentVolume](ctx, v, options...)
	return slices.DeleteFunc(pvs, func(pv *corev1.PersistentVolume) bool {
		ref := pv.Spec.ClaimRef
		if ref == nil || ref.Namespace != namespace || ref.Name != name || ref.UID == "" {
			return true
		}
		_, ours := volumes.Locate(pv)
		return !ours
	}), err
}

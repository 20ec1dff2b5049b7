package view

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/transfer"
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

package view

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

// Volume follows a claim to its disk.
func (v *View) Volume(ctx context.Context, c *corev1.PersistentVolumeClaim) (held cluster.Volume, err error) {
	held.Claim = c
	name, node := c.Spec.VolumeName, claims.SelectedNode(c)
	if name == "" {
		name = volumes.Name(c.UID)
	}
	if held.PV, err = Find[corev1.PersistentVolume](ctx, v, "", name); err != nil {
		return held, err
	}
	if at, ours := volumes.Locate(held.PV); ours {
		node, held.NodeName = at.Node, at.Node
	}
	if node == "" {
		return held, nil
	}
	if held.Object, err = Find[corev1.Node](ctx, v, "", node); err != nil {
		return held, err
	}
	if held.Inventory, err = v.Inventory(ctx, node); held.Inventory != nil {
		if held.Reservation = held.ForClaim(c.UID); held.Reservation != nil {
			held.NodeName = node
		}
	}
	return held, err
}

package view

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

// Volume follows a claim to its disk.
func (v *View) Volume(ctx context.Context, c *corev1.PersistentVolumeClaim) (cluster.Volume, error) {
	found, err := v.locate(ctx, c)
	if err != nil || found.Reservation != nil || found.PV != nil || c.Spec.VolumeName != "" {
		return found, err
	}
	if found.Hindrance, err = v.overQuota(ctx, c); err != nil || found.Hindrance != nil {
		return found, err
	}
	source, err := v.Source(ctx, c)
	found.Hindrance = source.Refusal
	return found, err
}

func (v *View) locate(ctx context.Context, c *corev1.PersistentVolumeClaim) (found cluster.Volume, err error) {
	found.Claim = c
	name := cmp.Or(c.Spec.VolumeName, volumes.Name(c.UID))
	if found.PV, err = Find[corev1.PersistentVolume](ctx, v, "", name); err != nil {
		return found, err
	}
	node := claims.SelectedNode(c)
	if at, ours := volumes.Locate(found.PV); ours {
		node, found.NodeName = at.Node, at.Node
	}
	if node == "" {
		return found, nil
	}
	if found.Machine, err = v.Machine(ctx, node); err != nil || found.Inventory == nil {
		return found, err
	}
	found.Reservation = found.ForClaim(c.UID)
	if found.Reservation != nil {
		found.NodeName = node
	}
	return found, nil
}

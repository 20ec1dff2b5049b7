package view

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

// Volume follows a claim to its disk.
func (in *Reading) Volume(c *corev1.PersistentVolumeClaim) cluster.Volume {
	found := in.locate(c)
	if found.Reservation == nil && found.PV == nil && c.Spec.VolumeName == "" {
		found.Hindrance = cmp.Or(in.overQuota(c), in.Source(c).Refusal)
	}
	return found
}

func (in *Reading) locate(c *corev1.PersistentVolumeClaim) cluster.Volume {
	found := cluster.Volume{Claim: c}
	found.PV = One[corev1.PersistentVolume](in, "", cmp.Or(c.Spec.VolumeName, volumes.Name(c.UID)))
	node := claims.SelectedNode(c)
	if at, ours := volumes.Locate(found.PV); ours {
		node, found.NodeName = at.Node, at.Node
	}
	if node != "" {
		found.Machine = in.Machine(node)
	}
	if found.Inventory != nil {
		found.Reservation = found.ForClaim(c.UID)
	}
	if found.Reservation != nil {
		found.NodeName = node
	}
	return found
}

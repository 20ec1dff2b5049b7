package capacity

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

type offer = storagev1.CSIStorageCapacity

// offers returns what a node should publish, by name.
func offers(m cluster.Machine, pools map[string]cluster.Pool, namespace string) map[string]*offer {
	wanted := map[string]*offer{}
	if m.Inventory == nil || m.Ledger.Spec.Hostname == "" {
		return wanted
	}
	for _, pool := range pools {
		inPool := func(d berth.DiskStatus) bool { return d.Pool == pool.Name }
		if pool.Closed() != "" || !slices.ContainsFunc(m.Ledger.Status.Disks, inPool) {
			continue
		}
		for _, class := range pool.Classes() {
			// The scheduler has no part in an Immediate claim.
			if !cluster.BindsAtOnce(class) && cluster.CheckClass(class) == nil {
				o := offerOf(m, pool, class.Name, namespace)
				wanted[o.Name] = o
			}
		}
	}
	return wanted
}

func offerOf(m cluster.Machine, pool cluster.Pool, class, namespace string) *offer {
	l := m.Ledger
	// The topology cannot be changed in place, so the hostname is part of the name.
	name := fmt.Sprintf("berth-%.12x", sha256.Sum256([]byte(class+"/"+l.Name+"/"+l.Spec.Hostname)))
	// Both sizes are set because the scheduler's scoring dereferences capacity.
	size := ptr.To(volumes.Quantity(largest(m, pool.Name)))
	return &offer{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, OwnerReferences: []metav1.OwnerReference{pool.Reference()},
			Labels:      map[string]string{berth.LabelPool: pool.Name},
			Annotations: map[string]string{berth.AnnotationNode: l.Name},
		},
		StorageClassName: class, Capacity: size, MaximumVolumeSize: size,
		NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: l.Spec.Hostname}},
	}
}

// largest is one volume's size, and never a sum.
func largest(m cluster.Machine, pool string) int64 {
	if m.AgentDown {
		return 0
	}
	room := m.Node.Largest(pool)
	return max(room.Firm, room.Revocable)
}

func sameSize(a, b *offer) bool {
	return equality.Semantic.DeepEqual(a.MaximumVolumeSize, b.MaximumVolumeSize) &&
		equality.Semantic.DeepEqual(a.Capacity, b.Capacity)
}

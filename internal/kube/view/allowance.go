package view

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// Allowances reads what bounds a namespace's trash and snapshots on a pool.
func (in *Reading) Allowances(namespace, pool string) cluster.Allowances {
	quotas := All[corev1.ResourceQuota](in, client.InNamespace(namespace))
	if len(quotas) == 0 {
		return nil
	}
	pools := in.Pools()
	// With no fleet this only asks whether any quota is on storage, which spares most namespaces the count.
	if _, exists := pools[pool]; !exists || len(cluster.AllowancesOf(quotas, pools[pool], pools, nil)) == 0 {
		return nil
	}
	return cluster.AllowancesOf(quotas, pools[pool], pools, in.Fleet())
}

// overQuota says why a claim that has no reservation gets none while its namespace has so much trash.
func (in *Reading) overQuota(c *corev1.PersistentVolumeClaim) *berth.Cause {
	// A restored claim takes its data out of the trash.
	if class := in.ClassOf(c); cluster.Ours(class) && !claims.Restored(c) {
		return in.Allowances(c.Namespace, cluster.PoolOfClass(class)).ForClaim()
	}
	return nil
}

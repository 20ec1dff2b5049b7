package view

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// Allowances reads what bounds a namespace's trash and snapshots on the pool that a function chooses.
func (v *View) Allowances(
	ctx context.Context, namespace string, choose func(map[string]cluster.Pool) (cluster.Pool, bool),
) (cluster.Allowances, error) {
	var quotas corev1.ResourceQuotaList
	if err := v.List(ctx, &quotas, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing resource quotas: %w", err)
	}
	if len(quotas.Items) == 0 {
		return nil, nil
	}
	pools, err := v.Pools(ctx)
	pool, found := choose(pools)
	// With no fleet this only asks whether any quota is on storage, which spares most namespaces the count.
	if !found || len(cluster.AllowancesOf(quotas.Items, pool, pools, nil)) == 0 {
		return nil, err
	}
	fleet, err := v.Fleet(ctx)
	return cluster.AllowancesOf(quotas.Items, pool, pools, fleet), err
}

// PoolNamed chooses a pool for Allowances.
func PoolNamed(name string) func(map[string]cluster.Pool) (cluster.Pool, bool) {
	return func(pools map[string]cluster.Pool) (cluster.Pool, bool) {
		pool, found := pools[name]
		return pool, found
	}
}

// overQuota says why a claim that has no reservation gets none while its namespace has so much trash.
func (v *View) overQuota(ctx context.Context, c *corev1.PersistentVolumeClaim) (*berth.Cause, error) {
	if claims.Restored(c) {
		// It takes its data out of the trash.
		return nil, nil
	}
	all, err := v.Allowances(ctx, c.Namespace, func(pools map[string]cluster.Pool) (cluster.Pool, bool) {
		return cluster.PoolOf(pools, c)
	})
	return all.ForClaim(), err
}

package cluster

import (
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

// Pool is a DiskPool with its StorageClass, which may be nil.
type Pool struct {
	*berth.DiskPool
	Class *storagev1.StorageClass
}

// Ours reports whether a StorageClass is one that Berth serves.
func Ours(class *storagev1.StorageClass) bool {
	return class != nil && class.Provisioner == berth.Provisioner
}

// Closed says why the pool admits nothing; empty if it does.
func (p Pool) Closed() string {
	switch {
	case p.DeletionTimestamp != nil:
		return "is being deleted"
	case p.Class == nil:
		return "has no StorageClass yet"
	case !Ours(p.Class):
		return "has the name of another provisioner's StorageClass"
	default:
		return ""
	}
}

// Reference makes an object go when the pool does.
func (p Pool) Reference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: berth.GroupVersion.String(), Kind: "DiskPool", Name: p.Name, UID: p.UID}
}

// Discovering reports whether a pool may yet turn out to have more disks.
func (p Pool) Discovering() bool {
	for _, c := range p.Status.Conditions {
		if c.Type == berth.ConditionReady {
			// A refused ledger keeps a node's disks unknown too.
			unknown := c.Reason == berth.ReasonDiscovering || c.Reason == berth.ReasonCreateRefused
			return unknown || c.ObservedGeneration != p.Generation
		}
	}
	return true
}

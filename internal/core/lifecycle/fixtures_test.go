package lifecycle_test

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/volumes"
)

// Every test has one node, with one disk of one pool.
const (
	nodeName = "node"
	capacity = 100
)

var (
	epoch  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	timing = lifecycle.Timing{Create: 30 * time.Second, Backoff: 5 * time.Second}
	node   = &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: nodeName, Labels: map[string]string{corev1.LabelHostname: nodeName},
	}}
	theDisk = berth.DiskStatus{
		ID: "d-1", Path: "/mnt/a", Pool: "pool", Rule: "rule", Type: berth.DiskPath, State: berth.DiskHealthy,
		Filesystem: "fs", CapacityBytes: capacity, SharedBytes: capacity,
	}
	thePools = map[string]cluster.Pool{"pool": {
		DiskPool: &berth.DiskPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Spec: berth.DiskPoolSpec{
			Disks:         []berth.DiskRule{{Name: "rule", Type: berth.DiskPath, Path: "/mnt/a"}},
			ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		}},
		Class: &storagev1.StorageClass{Provisioner: berth.Provisioner},
	}}
)

func volumeID(n int) berth.VolumeID { return berth.VolumeID(fmt.Sprintf("v-%020x", n)) }

func storage(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: volumes.Quantity(bytes)}
}

// newClaim is one that the scheduler has put on the node.
func newClaim(name string, bytes int64) *corev1.PersistentVolumeClaim {
	c := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}
	c.Annotations = map[string]string{volume.AnnSelectedNode: nodeName}
	c.Spec.Resources.Requests = storage(bytes)
	return c
}

func demandFor(wanted ...*corev1.PersistentVolumeClaim) *cluster.Demand {
	d := &cluster.Demand{Pod: &corev1.Pod{}, Claims: wanted}
	for _, c := range wanted {
		d.Volumes = append(d.Volumes, placement.Volume{
			Name: c.Name, Pool: "pool", Bytes: claims.Bytes(c), Types: []berth.DiskType{berth.DiskPath},
			Revocable: c.Annotations[berth.AnnotationRevocable] == "true",
		})
	}
	return d
}

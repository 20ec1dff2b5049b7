// Package sample builds the values that pure decisions take, for tests that need no cluster.
package sample

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/placement"
)

// Every sample is in this pool and namespace.
const (
	PoolName  = "fast"
	Namespace = "ns"
)

// Change alters a machine before its ledger is added up.
type Change func(*berth.DiskLedger, *cluster.Machine)

// Machine is a ready node with one healthy Path disk at /mnt/p, whose ID is "d-" and the node's name.
func Machine(name string, mib int64, changes ...Change) cluster.Machine {
	bytes := mib * bytesize.Mi
	l := &berth.DiskLedger{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid"},
		Spec: berth.DiskLedgerSpec{
			Epoch: "uid.1", Hostname: name,
			Rules: []berth.LedgerRule{{Pool: PoolName, Name: "path", Type: berth.DiskPath, Path: "/mnt/p"}},
		},
		Status: berth.DiskLedgerStatus{Protocol: berth.Protocol, ObservedEpoch: "uid.1", Disks: []berth.DiskStatus{{
			ID: "d-" + name, Path: "/mnt/p", Pool: PoolName, Rule: "path", Type: berth.DiskPath, State: berth.DiskHealthy,
			Filesystem: "fs", TotalBytes: bytes, CapacityBytes: bytes, SharedBytes: bytes,
		}}},
	}
	labels := map[string]string{corev1.LabelHostname: name}
	m := cluster.Machine{Object: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}}
	for _, change := range changes {
		change(l, &m)
	}
	m.Inventory = inventory.Of(l)
	return m
}

// Fleet lists machines.
func Fleet(machines ...cluster.Machine) []cluster.Machine { return machines }

// Lost makes the node not ready.
func Lost(_ *berth.DiskLedger, m *cluster.Machine) {
	m.Object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
}

// Cordoned cordons the node.
func Cordoned(_ *berth.DiskLedger, m *cluster.Machine) { m.Object.Spec.Unschedulable = true }

// AgentDown stops the node's agent.
func AgentDown(_ *berth.DiskLedger, m *cluster.Machine) { m.AgentDown = true }

// AgentBehind leaves the node's agent at the last release.
func AgentBehind(l *berth.DiskLedger, _ *cluster.Machine) { l.Status.Protocol = 0 }

// Ledger changes the ledger.
func Ledger(change func(*berth.DiskLedger)) Change {
	return func(l *berth.DiskLedger, _ *cluster.Machine) { change(l) }
}

// DiskID gives the disk another identity.
func DiskID(id string) Change {
	return Ledger(func(l *berth.DiskLedger) { l.Status.Disks[0].ID = id })
}

// DiskState sets the disk's health.
func DiskState(state berth.DiskState) Change {
	return Ledger(func(l *berth.DiskLedger) { l.Status.Disks[0].State = state })
}

// VolumeID is that of a claim's volume.
func VolumeID(claim string) berth.VolumeID { return berth.VolumeID("v-" + claim) }

// Volume adds a Committed volume for a claim.
func Volume(claim string, mib int64, changes ...func(*berth.Reservation, *berth.VolumeStatus)) Change {
	return Ledger(func(l *berth.DiskLedger) {
		d := l.Status.Disks[0]
		r := berth.Reservation{
			ID: VolumeID(claim), State: berth.Committed, Pool: PoolName, Disk: d.ID, Path: d.Path, Bytes: mib * bytesize.Mi,
			Claim: berth.ClaimRef{Namespace: Namespace, Name: claim, UID: types.UID(claim)},
		}
		report := berth.VolumeStatus{ID: r.ID, Disk: d.ID, State: berth.VolumeMade, Bytes: r.Bytes}
		for _, change := range changes {
			change(&r, &report)
		}
		l.Spec.Reservations, l.Status.Volumes = append(l.Spec.Reservations, r), append(l.Status.Volumes, report)
	})
}

// Trashed is a change for Volume.
func Trashed(r *berth.Reservation, report *berth.VolumeStatus) {
	r.State, r.Release, report.State = berth.Released, &berth.Release{Action: berth.ActionTrash}, berth.VolumeTrashed
}

// Orphan adds a claim's volume with no reservation.
func Orphan(claim string, mib int64) Change {
	return Ledger(func(l *berth.DiskLedger) {
		l.Status.Volumes = append(l.Status.Volumes, berth.VolumeStatus{
			ID: VolumeID(claim), Disk: l.Status.Disks[0].ID, State: berth.VolumeOrphan, Bytes: mib * bytesize.Mi,
		})
	})
}

// Static adds a PersistentVolume that Berth did not make.
func Static(name string, mib int64) Change {
	return Ledger(func(l *berth.DiskLedger) {
		v := berth.StaticVolume{Name: name, Disk: l.Status.Disks[0].ID, Bytes: mib * bytesize.Mi}
		l.Spec.StaticVolumes = append(l.Spec.StaticVolumes, v)
	})
}

// Pool is the pool of every Machine's disk, with its StorageClass.
func Pool() cluster.Pool {
	return cluster.Pool{
		DiskPool: &berth.DiskPool{
			ObjectMeta: metav1.ObjectMeta{Name: PoolName},
			Spec:       berth.DiskPoolSpec{Disks: []berth.DiskRule{{Name: "path", Type: berth.DiskPath, Path: "/mnt/p"}}},
		},
		Class: &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: PoolName}, Provisioner: berth.Provisioner},
	}
}

// Claim has its name for its UID.
func Claim(name string, mib int64) *corev1.PersistentVolumeClaim {
	c := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: Namespace, Name: name, UID: types.UID(name), ResourceVersion: "1", Annotations: map[string]string{},
	}}
	c.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(fmt.Sprint(mib, "Mi"))}
	return c
}

// Request is for a new volume on a Path disk.
func Request(name string, mib int64) placement.Volume {
	return placement.Volume{Name: name, Pool: PoolName, Bytes: mib * bytesize.Mi, Types: []berth.DiskType{berth.DiskPath}}
}

// Pod uses some claims, and has no node.
func Pod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: Namespace, Name: name, UID: types.UID(name), ResourceVersion: "1",
	}}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return pod
}

// Demand is that of a pod named "pod", whose claims have no volumes.
func Demand(claims ...*corev1.PersistentVolumeClaim) *cluster.Demand {
	d := &cluster.Demand{Claims: claims, Unbound: claims}
	var names []string
	for _, c := range claims {
		names = append(names, c.Name)
		d.Volumes = append(d.Volumes, Request(c.Name, c.Spec.Resources.Requests.Storage().Value()/bytesize.Mi))
	}
	d.Pod = Pod("pod", names...)
	return d
}

package cli

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

// snapshot is every object that has a say in where volumes are.
type snapshot struct {
	fleet  []cluster.Machine
	pvs    map[berth.VolumeID][]*corev1.PersistentVolume
	claims map[types.UID]*corev1.PersistentVolumeClaim
	// users holds the pods that name each claim, by namespace and name.
	users map[string][]*corev1.Pod
}

func (s *session) snapshot(ctx context.Context) (*snapshot, error) {
	fleet, err := s.view.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	var pvs corev1.PersistentVolumeList
	var all corev1.PersistentVolumeClaimList
	var pods corev1.PodList
	if err := errors.Join(s.List(ctx, &pvs), s.List(ctx, &all), s.List(ctx, &pods)); err != nil {
		return nil, err
	}
	snap := &snapshot{fleet, map[berth.VolumeID][]*corev1.PersistentVolume{}, map[types.UID]*corev1.PersistentVolumeClaim{}, map[string][]*corev1.Pod{}}
	for _, pv := range cluster.Pointers(pvs.Items) {
		if at, ours := volumes.Locate(pv); ours {
			snap.pvs[at.ID] = append(snap.pvs[at.ID], pv)
		}
	}
	for _, c := range cluster.Pointers(all.Items) {
		snap.claims[c.UID] = c
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		for _, name := range claims.Of(pod) {
			snap.users[pod.Namespace+"/"+name] = append(snap.users[pod.Namespace+"/"+name], pod)
		}
	}
	return snap, nil
}

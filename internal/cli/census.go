package cli

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/volumes"
)

// census is every object that has a say in where volumes are.
type census struct {
	// World has no tasks until readTasks has added them.
	operation.World
	sightings diagnosis.Sightings
	// others names the PersistentVolumes that Berth did not make.
	others sets.Set[string]
}

func (s *session) census(ctx context.Context) (*census, error) {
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
	found := &census{sightings: diagnosis.Sight(fleet), others: sets.New[string](), World: operation.World{
		Fleet:  fleet,
		PVs:    map[berth.VolumeID][]*corev1.PersistentVolume{},
		Claims: map[types.UID]*corev1.PersistentVolumeClaim{},
		Users:  map[string][]*corev1.Pod{},
		Tasks:  map[types.NamespacedName]*berth.StatefulTask{},
	}}
	for _, pv := range cluster.Pointers(pvs.Items) {
		if at, ours := volumes.Locate(pv); ours {
			found.PVs[at.ID] = append(found.PVs[at.ID], pv)
		} else if !volumes.Provisioned(pv) {
			found.others.Insert(pv.Name)
		}
		if lifecycle.StaticPath(pv) != "" {
			found.Static = append(found.Static, pv)
		}
	}
	for _, c := range cluster.Pointers(all.Items) {
		found.Claims[c.UID] = c
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		for _, name := range claims.Of(pod) {
			found.Users[pod.Namespace+"/"+name] = append(found.Users[pod.Namespace+"/"+name], pod)
		}
	}
	return found, nil
}

// readTasks adds the tasks that an operation concerns.
func (s *session) readTasks(ctx context.Context, all *census, spec berth.VolumeOperationSpec) error {
	for _, namespace := range all.Namespaces(&berth.VolumeOperation{Spec: spec}) {
		var tasks berth.StatefulTaskList
		if err := s.List(ctx, &tasks, client.InNamespace(namespace)); err != nil {
			return err
		}
		for _, t := range cluster.Pointers(tasks.Items) {
			all.Tasks[client.ObjectKeyFromObject(t)] = t
		}
	}
	return nil
}

// moved is Sightings.Moved for a volume that has a claim to lose. Where the agent is down, the
// disk may still be in its place, and the other one a copy.
func (s *census) moved(m cluster.Machine, r *berth.Reservation) string {
	if r.State != berth.Committed || m.AgentDown {
		return ""
	}
	return s.sightings.Moved(m.Ledger, r)
}

// reservedElsewhere says that an orphan is a claim's volume on another node's ledger, or returns "".
func (s *census) reservedElsewhere(orphan berth.VolumeStatus) string {
	for _, m := range s.Fleet {
		r := m.Reservation(orphan.ID)
		if r == nil || r.State != berth.Committed {
			continue
		}
		if moved := s.moved(m, r); moved != "" {
			return moved
		}
		return fmt.Sprintf("may be a copy of the volume of claim %s on %s", r.Claim, m.Node.Name)
	}
	return ""
}

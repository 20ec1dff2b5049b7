package cli

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/volumes"
)

// census is every object that has a say in where volumes are.
type census struct {
	fleet     []cluster.Machine
	pvs       map[berth.VolumeID][]*corev1.PersistentVolume
	sightings diagnosis.Sightings
	// others names the PersistentVolumes that Berth did not make.
	others sets.Set[string]
	// static are those of them that are on a node's disk.
	static []*corev1.PersistentVolume
	claims map[types.UID]*corev1.PersistentVolumeClaim
	// users holds the pods that name each claim, by namespace and name.
	users map[string][]*corev1.Pod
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
	found := &census{
		fleet: fleet, sightings: diagnosis.Sight(fleet),
		pvs:    map[berth.VolumeID][]*corev1.PersistentVolume{},
		others: sets.New[string](),
		claims: map[types.UID]*corev1.PersistentVolumeClaim{},
		users:  map[string][]*corev1.Pod{},
	}
	for _, pv := range cluster.Pointers(pvs.Items) {
		if at, ours := volumes.Locate(pv); ours {
			found.pvs[at.ID] = append(found.pvs[at.ID], pv)
		} else if !volumes.Provisioned(pv) {
			found.others.Insert(pv.Name)
		}
		if lifecycle.StaticPath(pv) != "" {
			found.static = append(found.static, pv)
		}
	}
	for _, c := range cluster.Pointers(all.Items) {
		found.claims[c.UID] = c
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		for _, name := range claims.Of(pod) {
			found.users[pod.Namespace+"/"+name] = append(found.users[pod.Namespace+"/"+name], pod)
		}
	}
	return found, nil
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
	for _, m := range s.fleet {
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

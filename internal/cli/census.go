package cli

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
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
	in := s.view.Begin(ctx)
	found := &census{World: *operation.NewWorld(in.Fleet()), others: sets.New[string]()}
	found.sightings = diagnosis.Sight(found.Fleet)
	for _, pv := range view.All[corev1.PersistentVolume](in) {
		found.AddPV(pv)
		if _, ours := volumes.Locate(pv); !ours && !volumes.Provisioned(pv) {
			found.others.Insert(pv.Name)
		}
	}
	found.AddClaims(view.All[corev1.PersistentVolumeClaim](in), view.All[corev1.Pod](in))
	return found, in.Err()
}

// readTasks adds the tasks that an operation concerns.
func (s *session) readTasks(ctx context.Context, all *census, spec berth.VolumeOperationSpec) error {
	in := s.view.Begin(ctx)
	for _, namespace := range all.Namespaces(&berth.VolumeOperation{Spec: spec}) {
		all.AddTasks(view.All[berth.StatefulTask](in, client.InNamespace(namespace)))
	}
	return in.Err()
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

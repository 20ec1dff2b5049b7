package operation

import (
	"fmt"
	"path"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// FindDisks gives the IDs of a node's disks that have an ID or a path. A disk that was swapped shares
// its path with the new one.
func FindDisks(m cluster.Machine, name string) (ids []string, err error) {
	for _, d := range m.Ledger.Status.Disks {
		if d.ID != "" && (d.ID == name || d.Path == path.Clean(name)) {
			ids = append(ids, d.ID)
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("%s has no disk %s; see kubectl berth disks", m.Node.Name, name)
	}
	return ids, nil
}

// cordon takes its turn among those of its node, so that the last word stands.
func (s *stepper) cordon(spec *berth.CordonOperation) (outcome string, err error) {
	for _, other := range s.Earlier {
		if other.Spec.Cordon != nil {
			return "", plan.Wait("operation " + other.Name + " comes first")
		}
	}
	m, err := s.writable(spec.Node)
	if err != nil {
		return "", err
	}
	ids, err := FindDisks(m, spec.Disk)
	if err != nil {
		return "", err
	}
	cordons := slices.DeleteFunc(slices.Clone(m.Ledger.Spec.Cordons), func(id string) bool {
		return slices.Contains(ids, id)
	})
	outcome = "the disk takes new volumes again"
	if !spec.Lift {
		cordons, outcome = append(cordons, ids...), "the disk takes no new volume"
	}
	if len(cordons) != len(m.Ledger.Spec.Cordons) {
		s.step.Draft(m).Spec.Cordons = cordons
	}
	return outcome, nil
}

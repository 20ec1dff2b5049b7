package lifecycle_test

import (
	"maps"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

func TestWhichOfAPodsClonesAreOfOneInstant(t *testing.T) {
	const quiet, stop, perFile = berth.ConsistencyQuiet, berth.ConsistencyStop, berth.ConsistencyPerFile
	from := func(node string, consistency berth.Consistency) cluster.Source {
		return cluster.Source{Place: berth.VolumePlace{Node: node, Volume: "v-source"}, Consistency: consistency}
	}
	for name, c := range map[string]struct {
		data, log cluster.Source
		members   int32
		warns     bool
	}{
		"from one node":     {from("a", quiet), from("a", quiet), 2, false},
		"under Stop":        {from("a", stop), from("a", stop), 2, false},
		"from two nodes":    {from("a", quiet), from("b", quiet), 0, false},
		"from snapshots":    {from("a", perFile), from("a", perFile), 0, false},
		"beside a new one":  {from("a", quiet), cluster.Source{}, 0, false},
		"on terms that mix": {from("a", quiet), from("a", stop), 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			demand := demandFor(newClaim("clone", 10), newClaim("log", 10))
			demand.Sources = map[string]cluster.Source{"clone": c.data, "log": c.log}
			s.Demands = []*cluster.Demand{demand}
			plan := s.decide(g)
			first := plan.Ledger.Spec.Reservations[1].Fill
			if g.Expect(first.Members).To(Equal(c.members)); c.members > 0 {
				g.Expect(first.Instant).NotTo(BeEmpty())
				g.Expect(plan.Ledger.Spec.Reservations[2].Fill.CopyTerms).To(Equal(first.CopyTerms))
			}
			warning := ContainElement(HaveField("Reason", berth.ReasonSeparateInstants))
			g.Expect(warning.Match(plan.Notices)).To(Equal(c.warns))
		})
	}
}

func TestAWholeCloneIsCommittedOnlyOnceItsClaimRecordsItsInstant(t *testing.T) {
	g, s, clone := NewWithT(t), newScene(), newClaim("clone", 10)
	r := s.admit(g, clone, map[string]cluster.Source{"clone": aSource})
	r.Fill.Instant = "then"
	made := berth.VolumeStatus{ID: r.ID, Disk: r.Disk, State: berth.VolumeMade}
	s.Ledger.Status.Volumes = append(s.Ledger.Status.Volumes, made)
	first := s.decide(g)
	g.Expect(first.Ledger.Spec.Reservations[1].State).To(Equal(berth.Filling))

	maps.Copy(clone.Annotations, plan.All[plan.Annotate](first.Actions)[0].Values)
	g.Expect(s.decide(g).Ledger.Spec.Reservations[1].State).To(Equal(berth.Committed))
}

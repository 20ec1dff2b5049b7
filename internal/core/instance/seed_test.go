package instance

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

func (s *scene) seed(name string) {
	s.spec.Volumes[0].From = &berth.TaskVolumeSource{Kind: "VolumeSnapshot", Name: name + "-$(BERTH_INDEX)"}
}

// pass decides once, and writes the status.
func (s *scene) pass() { s.Task.Status = s.decide().Status }

func (s *scene) deleteAll() { s.Pods, s.made = nil, nil }

// newSources names the source of each claim that a plan makes, with "" for none.
func newSources(p *Plan) (names []string) {
	for _, claim := range created[*corev1.PersistentVolumeClaim](p) {
		_, name := claims.Source(claim)
		names = append(names, name)
	}
	return names
}

func TestASeedIsUsedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*scene)
		want []string
	}{
		"its claim is deleted":     {func(*scene) {}, []string{""}},
		"a new instance is seeded": {func(s *scene) { s.replicas(2) }, []string{"", "old-1"}},
		"a new seed is used":       {func(s *scene) { s.seed("new") }, []string{"new-0"}},
		"a batch's borrowed volume is revoked": {func(s *scene) {
			s.job()
			s.spec.Volumes[0].Revocable = true
		}, []string{"old-0"}},
		"it is scaled away and back": {func(s *scene) {
			s.replicas(0)
			s.pass()
			s.replicas(1)
		}, []string{""}},
		"a revert names the old seed again": {func(s *scene) {
			s.seed("new")
			s.pass()
			s.seed("old")
		}, []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.seed("old")
			s.run(0)
			s.pass()
			s.deleteAll()
			c.then(s)
			NewWithT(t).Expect(newSources(s.decide())).To(Equal(c.want))
		})
	}
}

func TestASeedThatHasFilledNothingIsStillUsed(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.seed("old")
	s.claim(0, 0, "data")
	s.pass()
	s.deleteAll()
	g.Expect(newSources(s.decide())).To(ConsistOf("old-0"))
}

func TestTheEmptyClaimThatFollowsASeededOneIsNotOutdated(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.seed("old")
	s.run(0)
	s.pass()
	s.deleteAll()
	s.spec.Volumes[0].From = nil
	s.claim(0, 0, "data")
	s.seed("old")
	g.Expect(words(s.decide().Lists()...)).To(Equal(does("create db-0")))
}

func TestARerunStartsFromTheSeedAgain(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.seed("input")
	s.job()
	_, v := s.run(0)
	s.pass()
	s.Pods, s.status(0).State, v.Claim.DeletionTimestamp = nil, berth.InstanceFailed, deleted()
	s.Task.Annotations = map[string]string{berth.AnnotationRerun: berth.RerunFailed}
	s.pass()
	s.pass()
	s.deleteAll()
	g.Expect(newSources(s.decide())).To(ConsistOf("input-0"))
}

func TestATaskRemembersItsLatestSeeds(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	for i := range 40 {
		s.deleteAll()
		s.seed(fmt.Sprint("seed", i))
		s.run(0)
		s.pass()
	}
	g.Expect(s.Task.Status.Seeds).To(HaveLen(32))
	g.Expect(s.Task.Status.Seeds[31].From).To(HavePrefix("VolumeSnapshot/seed39"))
}

func TestAClaimThatItsSeedDidNotFillIsNotReady(t *testing.T) {
	decisions(t, []decision{{name: "bound to an old volume", reason: berth.ReasonSourceIgnored, says: "old-0",
		given: func(s *scene) {
			s.seed("old")
			_, v := s.run(0)
			v.PV.Name, v.Claim.Spec.VolumeName = "pvc-earlier", "pvc-earlier"
			v.PV.Status.Phase = corev1.VolumeBound
			v.Claim.Annotations["pv.kubernetes.io/bound-by-controller"] = "yes"
		}}})
}

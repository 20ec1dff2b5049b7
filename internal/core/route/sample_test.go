package route_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/handover"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/test/stage"
)

func thirdNode(s *stage.Scene) { s.AddNode("c"); s.AddVolume("c", "other", 50) }

// busy gives a node as many moves as it may have.
func busy(node string) func(*stage.Scene) {
	return func(s *stage.Scene) {
		for _, name := range []string{"x", "y"} {
			s.AddVolume(node, node+name, 1)
			all := s.Ledgers[node].Spec.Reservations
			all[len(all)-1].Move = &berth.Move{Passage: berth.Passage{Operation: types.UID(name)}}
		}
	}
}

func ofDrain(s *stage.Scene) { s.Op.Labels = map[string]string{berth.LabelDrain: "drain"} }

func TestWhatAStepAsksOfASample(t *testing.T) {
	terms := func(change func(*corev1.PodAffinityTerm)) []corev1.PodAffinityTerm {
		term := besideWeb[0]
		change(&term)
		return []corev1.PodAffinityTerm{term}
	}
	apartFrom := func(change func(*corev1.PodAffinityTerm)) func(*stage.Scene) {
		rule := &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms(change)}
		return podSpec(func(p *corev1.PodSpec) { p.Affinity = &corev1.Affinity{PodAntiAffinity: rule} })
	}
	in := func(namespace string) func(*corev1.PodAffinityTerm) {
		return func(term *corev1.PodAffinityTerm) { term.Namespaces = []string{namespace} }
	}
	anywhere := func(term *corev1.PodAffinityTerm) { term.NamespaceSelector = &metav1.LabelSelector{} }
	besideOthers := podSpec(func(p *corev1.PodSpec) {
		rule := &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms(anywhere)}
		p.Affinity = &corev1.Affinity{PodAffinity: rule}
	})
	both := []string{"a", "b"}
	for name, c := range map[string]struct {
		given stage.Changes
		has   []string
		needs plan.Readings
		nodes []string
	}{
		"both ends":                        {stage.Changes{thirdNode}, nil, route.ReadNodes, both},
		"the end that it lacks":            {nil, []string{"a"}, route.ReadNodes, []string{"b"}},
		"nothing more":                     {stage.Changes{thirdNode}, both, 0, nil},
		"no more for its own namespace":    {stage.Changes{apartFrom(in("ns"))}, both, 0, nil},
		"all, to keep from another":        {stage.Changes{apartFrom(in("other"))}, both, route.ReadEverything, nil},
		"all, to keep from any":            {stage.Changes{apartFrom(anywhere)}, both, route.ReadEverything, nil},
		"all, to keep beside any":          {stage.Changes{besideOthers}, both, route.ReadEverything, nil},
		"all, before it refuses":           {stage.Changes{hungry, likeWebOnB}, both, route.ReadEverything, nil},
		"nothing more while it only waits": {stage.Changes{busy("a")}, both, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), stage.New(c.given...)
			s.Sample = &route.Sample{Nodes: sets.New(c.has...)}
			step := handover.Next(s.World(route.ReadCluster), s.Options())
			g.Expect(step.Needs).To(Equal(c.needs))
			g.Expect(step.Nodes).To(Equal(c.nodes))
		})
	}
}

func TestADrainReadsEverythingBeforeItCallsAVolumeStuck(t *testing.T) {
	for size, needs := range map[int64]plan.Readings{1: route.ReadNodes, 95: route.ReadEverything} {
		g, s := NewWithT(t), stage.New()
		s.AddVolume("b", "other", size)
		s.Ask(berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: "a"}})
		s.Ledgers["a"].Spec.Cordons, s.Sample = []string{"a1"}, &route.Sample{Nodes: sets.New("a")}
		step := route.Drain(s.World(route.ReadCluster), nil, s.Options())
		g.Expect(step.Needs).To(Equal(needs))
	}
}

func TestWhereAMoveBegins(t *testing.T) {
	cordoned := func(s *stage.Scene) { s.Ledgers["b"].Spec.Cordons = []string{"b1"} }
	for name, c := range map[string]struct {
		given stage.Changes
		says  string
	}{
		"not on a busy node":                     {stage.Changes{busy("b")}, "copying to /mnt/1 on c"},
		"a person's, only where it was asked to": {stage.Changes{to("b", ""), busy("b")}, "b is in as many moves"},
		"a person's, or not at all":              {stage.Changes{to("b", ""), cordoned}, "cordoned"},
		"a drain's, as planned":                  {stage.Changes{ofDrain, to("c", "")}, "copying to /mnt/1 on c"},
		"a drain's, away from a busy node":       {stage.Changes{ofDrain, to("b", ""), busy("b")}, "copying to /mnt/1 on c"},
		"a drain's, away from another drain":     {stage.Changes{ofDrain, to("b", ""), cordoned}, "copying to /mnt/1 on c"},
		"a drain's, once its own node has time":  {stage.Changes{ofDrain, to("b", ""), busy("a")}, "a is in as many moves"},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), stage.New(append(c.given, thirdNode)...)
			g.Expect(s.Decide(g).Status.Conditions).To(ContainElement(HaveField("Message", ContainSubstring(c.says))))
		})
	}
}

func TestOnlyADrainsFirstPlanIsWhole(t *testing.T) {
	g, s := NewWithT(t), stage.New(stage.NoPods)
	s.AddVolume("a", "second", 9)
	s.AddVolume("a", "third", 8).DeletionTimestamp = &metav1.Time{}
	s.Ask(berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: "a"}})
	s.Ledgers["a"].Spec.Cordons = []string{"a1"}
	next := func() *route.Step {
		return route.Drain(s.World(route.ReadCluster), nil, s.Options())
	}
	first := next()
	g.Expect(first.Actions).To(HaveLen(2))
	g.Expect(first.Status.Drain.Stuck).To(ConsistOf(ContainSubstring("ns/third")))

	s.Op.Status, s.Sample = first.Status, &route.Sample{Nodes: sets.New("a", "b")}
	later := next()
	g.Expect(later.Needs).To(BeZero(), "it has not come to the volume that is stuck")
	g.Expect(later.Actions).To(Equal(first.Actions))
	g.Expect(later.Status.Drain.Stuck).To(Equal(first.Status.Drain.Stuck))
}

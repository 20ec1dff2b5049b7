package move

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
)

func thirdNode(s *scene) { s.addNode("c"); s.addVolume("c", "other", 50) }

// busy gives a node as many moves as it may have.
func busy(node string) func(*scene) {
	return func(s *scene) {
		for _, name := range []string{"x", "y"} {
			s.addVolume(node, node+name, 1)
			all := s.ledgers[node].Spec.Reservations
			all[len(all)-1].Move = &berth.Move{Passage: berth.Passage{Operation: types.UID(name)}}
		}
	}
}

func ofDrain(s *scene) { s.op.Labels = map[string]string{berth.LabelDrain: "drain"} }

func TestWhatAStepAsksOfASample(t *testing.T) {
	terms := func(change func(*corev1.PodAffinityTerm)) []corev1.PodAffinityTerm {
		term := besideWeb[0]
		change(&term)
		return []corev1.PodAffinityTerm{term}
	}
	apartFrom := func(change func(*corev1.PodAffinityTerm)) func(*scene) {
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
		given changes
		has   []string
		needs Readings
		nodes []string
	}{
		"both ends":                        {changes{thirdNode}, nil, ReadNodes, both},
		"the end that it lacks":            {nil, []string{"a"}, ReadNodes, []string{"b"}},
		"nothing more":                     {changes{thirdNode}, both, 0, nil},
		"no more for its own namespace":    {changes{apartFrom(in("ns"))}, both, 0, nil},
		"all, to keep from another":        {changes{apartFrom(in("other"))}, both, ReadEverything, nil},
		"all, to keep from any":            {changes{apartFrom(anywhere)}, both, ReadEverything, nil},
		"all, to keep beside any":          {changes{besideOthers}, both, ReadEverything, nil},
		"all, before it refuses":           {changes{hungry, likeWebOnB}, both, ReadEverything, nil},
		"nothing more while it only waits": {changes{busy("a")}, both, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(c.given...)
			s.Sample = &Sample{Nodes: sets.New(c.has...)}
			step, err := Next(&World{Cluster: s.observed(), UID: "op", Operation: s.op, Has: ReadCluster}, s.options())
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(step.Needs).To(Equal(c.needs))
			g.Expect(step.Nodes).To(Equal(c.nodes))
		})
	}
}

func TestADrainReadsEverythingBeforeItCallsAVolumeStuck(t *testing.T) {
	for size, needs := range map[int64]Readings{1: ReadNodes, 95: ReadEverything} {
		g, s := NewWithT(t), newScene()
		s.addVolume("b", "other", size)
		s.ask(berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: "a"}})
		s.ledgers["a"].Spec.Cordons, s.Sample = []string{"a1"}, &Sample{Nodes: sets.New("a")}
		step := Drain(&World{Cluster: s.observed(), UID: "op", Operation: s.op, Has: ReadCluster}, nil, s.options())
		g.Expect(step.Needs).To(Equal(needs))
	}
}

func TestWhereAMoveBegins(t *testing.T) {
	cordoned := func(s *scene) { s.ledgers["b"].Spec.Cordons = []string{"b1"} }
	for name, c := range map[string]struct {
		given changes
		says  string
	}{
		"not on a busy node":                     {changes{busy("b")}, "copying to /mnt/1 on c"},
		"a person's, only where it was asked to": {changes{to("b", ""), busy("b")}, "b is in as many moves"},
		"a person's, or not at all":              {changes{to("b", ""), cordoned}, "cordoned"},
		"a drain's, as planned":                  {changes{ofDrain, to("c", "")}, "copying to /mnt/1 on c"},
		"a drain's, away from a busy node":       {changes{ofDrain, to("b", ""), busy("b")}, "copying to /mnt/1 on c"},
		"a drain's, away from another drain":     {changes{ofDrain, to("b", ""), cordoned}, "copying to /mnt/1 on c"},
		"a drain's, once its own node has time":  {changes{ofDrain, to("b", ""), busy("a")}, "a is in as many moves"},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(append(c.given, thirdNode)...)
			g.Expect(s.decide(g).Status.Conditions).To(ContainElement(HaveField("Message", ContainSubstring(c.says))))
		})
	}
}

func TestOnlyADrainsFirstPlanIsWhole(t *testing.T) {
	g, s := NewWithT(t), newScene(noPods)
	s.addVolume("a", "second", 9)
	s.addVolume("a", "third", 8).DeletionTimestamp = &metav1.Time{}
	s.ask(berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: "a"}})
	s.ledgers["a"].Spec.Cordons = []string{"a1"}
	next := func() *Step {
		return Drain(&World{Cluster: s.observed(), UID: "op", Operation: s.op, Has: ReadCluster}, nil, s.options())
	}
	first := next()
	g.Expect(first.Actions).To(HaveLen(2))
	g.Expect(first.Status.Drain.Stuck).To(ConsistOf(ContainSubstring("ns/third")))

	s.op.Status, s.Sample = first.Status, &Sample{Nodes: sets.New("a", "b")}
	later := next()
	g.Expect(later.Needs).To(BeZero(), "it has not come to the volume that is stuck")
	g.Expect(later.Actions).To(Equal(first.Actions))
	g.Expect(later.Status.Drain.Stuck).To(Equal(first.Status.Drain.Stuck))
}

package move

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/workloads"
)

// addSet adds a StatefulSet with no pods, whose template is like the scene's first pod.
func (s *scene) addSet(name string, claimTemplates ...string) {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
	set.Spec.Template.Labels, set.Spec.Template.Spec = map[string]string{"app": name}, *s.Pods[0].Spec.DeepCopy()
	set.Spec.Template.Spec.Volumes, set.Spec.Template.Spec.NodeName = nil, ""
	for _, template := range claimTemplates {
		claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: template}}
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, claim)
	}
	s.Workloads = append(s.Workloads, workloads.OfSet(set))
}

// scaledDown leaves of the scene's first pod only a Deployment's template.
func scaledDown(s *scene) {
	pod := s.Pods[0]
	pod.Spec.NodeName, s.Pods = "", s.Pods[1:]
	template := &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	s.Workloads = append(s.Workloads, workloads.Of("Deployment", pod, template))
}

func TestWhichClaimsGoWithAReplicaThatHasNoPod(t *testing.T) {
	labelled := func(name string, labels map[string]string) func(*scene) {
		return func(s *scene) { s.addVolume("a", name, 1).Labels = labels }
	}
	shop, db := map[string]string{"app": "shop"}, map[string]string{"app": "shop", "tier": "db"}
	set := func(name string, claims ...string) func(*scene) { return func(s *scene) { s.addSet(name, claims...) } }
	running := func(claim string) func(*scene) { return func(s *scene) { s.addPod("db-0", "a", claim) } }
	for name, c := range map[string]struct {
		given changes
		also  []string
	}{
		"not another set's, which runs": {changes{labelled("data-db-0", db), running("data-db-0")}, nil},
		"nor one with the same labels":  {changes{labelled("data-db-0", shop)}, nil},
		"nor one whose name ends alike": {changes{labelled("data-old-web-0", shop), set("old-web", "data")}, nil},
		"nor a namesake that is in use": {changes{labelled("log-web-0", shop), running("log-web-0")}, nil},
		"its set's, whatever their labels": {
			changes{labelled("log-web-0", nil), labelled("log-web-1", shop), set("web", "data", "log")}, []string{"log-web-0"},
		},
		"those of a set that was deleted": {changes{labelled("log-web-0", db)}, []string{"log-web-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(append(changes{labelled("data-web-0", shop)}, c.given...)...)
			route, err := s.observed().Route(&berth.MoveOperation{Namespace: "ns", Claims: []string{"data-web-0"}})
			g.Expect(err).NotTo(HaveOccurred())
			var moved []string
			for _, leg := range route.Legs {
				moved = append(moved, leg.Source.Claim.Name)
			}
			g.Expect(moved).To(ConsistOf(append(c.also, "data-web-0")))
			g.Expect(route.Pods).To(BeEmpty())
		})
	}
}

func TestTheClaimsOfAScaledDownDeploymentGoTogether(t *testing.T) {
	g, s := NewWithT(t), newScene(withLog, scaledDown)
	g.Expect(s.observed().Route(s.op.Spec.Move)).To(HaveField("Legs", HaveLen(2)))
}

func TestADrainKeepsTheMembersOfAScaledDownSetApart(t *testing.T) {
	members := func(nodes ...string) func(*scene) {
		return func(s *scene) {
			s.addSet("web", "data")
			s.Pods, s.ledgers["a"].Spec.Reservations, s.ledgers["a"].Status.Volumes = nil, nil, nil
			for i, node := range nodes {
				s.addVolume(node, "data-web-"+string(rune('0'+i)), 1)
			}
		}
	}
	for name, c := range map[string]struct {
		given changes
		to    []string
		stuck int
	}{
		"from one that stays":     {changes{apart, thirdNode, members("a", "b")}, []string{"c"}, 0},
		"from one that also goes": {changes{apart, thirdNode, members("a", "a")}, []string{"b", "c"}, 0},
		"or says that it cannot":  {changes{apart, members("a", "b")}, nil, 1},
		"for their host port":     {changes{hostPort, thirdNode, members("a", "b")}, []string{"c"}, 0},
		"for their requests":      {changes{hungry, thirdNode, members("a", "b")}, []string{"c"}, 0},
		"for their spread":        {changes{evenly, thirdNode, members("a", "b")}, []string{"c"}, 0},
		"only if they ask for it": {changes{thirdNode, members("a", "b")}, []string{"b"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			plan, err := newScene(c.given...).observed().PlanDrain(&berth.NodeDisks{Node: "a"})
			g.Expect(err).NotTo(HaveOccurred())
			var to []string
			for _, planned := range plan.Moves {
				to = append(to, planned.To.Node.Name)
			}
			g.Expect(to).To(Equal(c.to))
			g.Expect(plan.Stuck).To(HaveLen(c.stuck))
		})
	}
}

var (
	withDevices = podSpec(func(p *corev1.PodSpec) { p.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} })
	privileges  = &corev1.SecurityContext{Privileged: new(true)}
	sysAdmin    = podSpec(func(p *corev1.PodSpec) {
		p.Containers[0].SecurityContext, p.Containers[0].VolumeMounts = privileges, []corev1.VolumeMount{{Name: "data"}}
	})
)

func spread(change func(*corev1.TopologySpreadConstraint)) func(*scene) {
	return func(s *scene) { change(&s.Pods[0].Spec.TopologySpreadConstraints[0]) }
}

// oneOnEachNode has the pod's spread met exactly, wherever it goes.
func oneOnEachNode(s *scene) {
	evenly(s)
	s.addPod("web", "a")
	s.addPod("web", "b")
}

// stoppedPrivilegedTask makes the claim that of a task with no pod, whose container has SYS_ADMIN.
func stoppedPrivilegedTask(s *scene) {
	spreadTask(s)
	spec := &s.Tasks[0].Spec
	spec.Spread, spec.Volumes = nil, []berth.TaskVolume{{Name: "data", MountPath: "/data"}}
	spec.Template.Spec.Containers, s.source().Claim.Volume = []corev1.Container{{SecurityContext: privileges}}, "data"
}

func TestAClaimIsJudgedByAllThatItsPodsAskFor(t *testing.T) {
	elsewhere := podSpec(func(p *corev1.PodSpec) { p.NodeSelector = map[string]string{"x": "y"} })
	pinned := func(s *scene) { s.Workloads[0].Template.Spec.NodeName = "a" }
	threeDomains := spread(func(r *corev1.TopologySpreadConstraint) { r.MinDomains = new(int32(3)) })
	ended := func(s *scene) { s.Pods[0].Status.Phase = corev1.PodSucceeded }
	waived := func(s *scene) { s.claim().Annotations[berth.AnnotationSkipTrusted] = "true" }
	seeing := func(s *scene) {
		for _, l := range s.ledgers {
			l.Status.Capabilities = append(l.Status.Capabilities, berth.CapabilityTrustedAttributes)
		}
	}
	for name, c := range map[string]struct {
		given   changes
		refusal string
	}{
		"a template's selector":       {changes{elsewhere, scaledDown}, "a pod of Deployment web could not run on b"},
		"a template's node":           {changes{scaledDown, pinned}, "sets nodeName"},
		"company that is gone too":    {changes{together, func(s *scene) { s.Pods[0].Labels = nil }, scaledDown}, ""},
		"a spread that is kept":       {changes{oneOnEachNode}, ""},
		"too few domains":             {changes{oneOnEachNode, threeDomains}, "its topology spread"},
		"devices":                     {changes{withDevices}, "resourceClaims"},
		"a template's devices":        {changes{withDevices, scaledDown}, "resourceClaims"},
		"devices, on its own node":    {changes{withDevices, secondDisk}, ""},
		"devices, on a person's word": {changes{withDevices, to("b", "")}, ""},
		"a template's SYS_ADMIN":      {changes{sysAdmin, scaledDown}, "trusted.* attributes"},
		"a stopped task's":            {changes{stoppedPrivilegedTask}, "trusted.* attributes"},
		"the same, within its node":   {changes{stoppedPrivilegedTask, secondDisk}, "trusted.* attributes"},
		"that of a pod that ended":    {changes{sysAdmin, ended}, "trusted.* attributes"},
		"unless the claim waives it":  {changes{sysAdmin, waived}, ""},
		"or the agents have it too":   {changes{stoppedPrivilegedTask, seeing}, ""},
		"a mistyped rollback": {changes{rollingBack, func(s *scene) { s.op.Spec.Move.Rollbacks[0].Claim = "dta" }},
			`rollbacks names the claim "dta"`},
		"another namespace's snapshot": {changes{rollingBack, func(s *scene) {
			s.ledgers["a"].Spec.Reservations[1].Claim.Namespace = "other"
		}}, "is of another namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(c.given...)
			s.finish(g)
			g.Expect(operation.Succeeded(s.op)).To(Equal(c.refusal == ""), operation.Message(s.op))
			g.Expect(operation.Message(s.op)).To(ContainSubstring(c.refusal))
		})
	}
}

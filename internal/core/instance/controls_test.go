package instance

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
)

// three is a task of three ready instances, after a change. The pods are s.Pods[index].
func three(change func(*scene)) func(*scene) {
	return func(s *scene) {
		s.replicas(3)
		for index := range int32(3) {
			s.run(index)
		}
		s.Task.Status.ObservedGeneration = s.Task.Generation
		change(s)
	}
}

func (s *scene) dropPod(index int) { s.Pods = append(s.Pods[:index], s.Pods[index+1:]...) }

func holds(kind string, want bool) func(Gomega, *Plan) {
	return func(g Gomega, p *Plan) {
		g.Expect(meta.IsStatusConditionTrue(p.Status.Conditions, kind)).To(Equal(want))
	}
}

func TestStoppingAndSuspending(t *testing.T) {
	decisions(t, []decision{
		{name: "a stop does not wait for the budget", reason: berth.ReasonStopping, does: does("delete db-0", "delete db-1"),
			given: three(func(s *scene) { s.spec.Stopped = []int32{0, 1} })},
		{name: "a stopped instance keeps its data under any policy", reason: berth.ReasonStopped, says: "instance 1",
			given: three(func(s *scene) { s.erasing(); s.spec.Stopped = []int32{1}; s.dropPod(1) }),
			also:  holds(berth.ConditionReconciling, false)},
		{name: "a suspension stops all", given: three(func(s *scene) { s.spec.Suspend = true }),
			reason: berth.ReasonStopping, does: does("delete db-0", "delete db-1", "delete db-2"),
			also: holds(berth.ConditionSuspended, false)},
		{name: "or the last first", reason: berth.ReasonStopping, does: does("delete db-2"),
			given: three(func(s *scene) { s.spec.Suspend, s.spec.PodManagementPolicy = true, berth.OrderedReady })},
		{name: "but not after one on a lost node", reason: berth.ReasonStopping, does: does("delete db-1"),
			given: three(func(s *scene) {
				s.spec.Suspend, s.spec.PodManagementPolicy = true, berth.OrderedReady
				s.Pods[2].Spec.NodeName, s.Pods[2].DeletionTimestamp = "gone", deleted()
			})},
		{name: "and then says so", given: three(func(s *scene) { s.spec.Suspend, s.Pods = true, nil }),
			reason: berth.ReasonSuspended, also: holds(berth.ConditionSuspended, true)},
		{name: "a task that begins suspended takes nothing", given: func(s *scene) { s.spec.Suspend = true },
			reason: berth.ReasonSuspended},
		{name: "an index that is no instance", given: three(func(s *scene) { s.spec.Stopped = []int32{7} }),
			reason: berth.ReasonInvalidSpec, says: "stopped names 7"},
		{name: "a lost one that is stopped is not replaced", reason: berth.ReasonNodeLost, given: func(s *scene) {
			s.stopped(0)
			s.node("n2", 100)
			s.loseFirstNode()
			s.spec.Suspend = true
			s.spec.Residency = berth.Residency{OnLoss: berth.OnLossReplace, ReplaceAfter: &metav1.Duration{}}
			s.status(0).Loss = &berth.LossStatus{Reason: berth.ReasonNodeLost, Since: ago(time.Hour)}
		}},
		{name: "what waits for it says so", reason: berth.ReasonQueued, says: "instance 0, which is stopped",
			given: three(func(s *scene) {
				s.spec.Stopped, s.spec.PodManagementPolicy, s.Pods = []int32{0}, berth.OrderedReady, nil
			})},
		{name: "a rollout does too, and it returns on the new template", reason: berth.ReasonUpdating,
			says:  "instance 1 is stopped",
			given: three(func(s *scene) { s.spec.Stopped = []int32{1}; s.dropPod(1); s.newImage() }),
			also:  func(g Gomega, p *Plan) { g.Expect(p.Status.Instances[1].Revision).To(Equal(p.Status.Revision)) }},
		{name: "unless the budget has room", reason: berth.ReasonUpdating, does: does("evict db-2"),
			given: three(func(s *scene) { s.spec.Stopped, s.spec.MaxUnavailable = []int32{1}, 2; s.dropPod(1); s.newImage() })},
		{name: "its replacement waits", reason: berth.ReasonReplacing, says: "when it is started", given: func(s *scene) {
			s.stopped(0).Claim.Annotations[berth.AnnotationReplace] = "true"
			s.spec.Stopped = []int32{0}
		}},
	})
}

func (s *scene) lead(index int) {
	s.spec.UpdateStrategy.Last = &metav1.LabelSelector{MatchLabels: map[string]string{"role": "primary"}}
	s.Pods[index].Labels["role"] = "primary"
}

func (s *scene) updated(indexes ...int32) {
	for _, i := range indexes {
		s.Pods[i].Labels[berth.LabelRevision], s.status(i).Revision = s.revise().Name, s.Current
	}
}

func TestTheLeaderRestartsLast(t *testing.T) {
	row := func(name string, change func(*scene), actions ...string) decision {
		given := three(func(s *scene) { s.newImage(); change(s) })
		return decision{name: name, given: given, reason: berth.ReasonUpdating, does: actions}
	}
	decisions(t, []decision{
		row("others go first", func(s *scene) { s.lead(2) }, "evict db-1"),
		row("even with room in the budget", func(s *scene) { s.lead(2); s.updated(1); s.spec.MaxUnavailable = 3 },
			"evict db-0"),
		row("then it does", func(s *scene) { s.lead(2); s.updated(0, 1) }, "evict db-2"),
		row("a label that comes before the eviction counts",
			func(s *scene) { s.lead(2); s.status(2).Revision = s.revise().Name }, "evict db-1"),
		{name: "a selector that cannot be read stops nothing", reason: berth.ReasonInvalidSpec, says: "updateStrategy.last",
			given: three(func(s *scene) { s.newImage(); s.lead(0); s.spec.UpdateStrategy.Last.MatchLabels["role"] = "a b" })},
	})
}

func TestHistory(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	var stored []*appsv1.ControllerRevision
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		stored = append(stored, &appsv1.ControllerRevision{Revision: int64(i + 1), ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{berth.LabelRevision: name}, OwnerReferences: OwnedBy(s.Task),
		}})
	}
	status := &berth.StatefulTaskStatus{Revision: "e", Instances: []berth.InstanceStatus{{Revision: "a"}}}
	g.Expect(KeepHistory(s.Task, status, nil, stored)).To(BeZero())
	s.spec.RevisionHistoryLimit, status.Revision = new(int32(1)), "b"
	g.Expect(KeepHistory(s.Task, status, nil, stored)).To(Equal([]plan.Action{
		plan.DeleteUnchanged{Object: stored[3]}, plan.DeleteUnchanged{Object: stored[2]},
		plan.Edit("renumber", stored[1], func(r *appsv1.ControllerRevision) { r.Revision = 6 }),
	}))

	old := s.revise()
	s.newImage()
	s.spec.Volumes[0].MountPath = "/elsewhere"
	g.Expect(old.WriteInto(s.spec)).To(Succeed())
	g.Expect(RevisionOf(s.Task).Same(old)).To(BeTrue())
	s.spec.Volumes[0].Name = "other"
	g.Expect(old.WriteInto(s.spec)).To(MatchError(ContainSubstring(`needs the volume "data"`)))
}

func TestPorts(t *testing.T) {
	port := func(name string, number int32) corev1.ContainerPort {
		return corev1.ContainerPort{Name: name, ContainerPort: number}
	}
	rev := &Revision{}
	rev.Template.Spec.Containers = []corev1.Container{
		{Ports: []corev1.ContainerPort{port("a", 1), port("", 2)}},
		{Ports: []corev1.ContainerPort{port("a", 3), port("b", 1), {Name: "c", ContainerPort: 1, Protocol: "UDP"}}},
	}
	rev.Template.Spec.InitContainers = []corev1.Container{
		{Ports: []corev1.ContainerPort{port("d", 4)}},
		{Ports: []corev1.ContainerPort{port("e", 5)}, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
	}
	NewWithT(t).Expect(rev.Ports()).
		To(HaveExactElements(HaveField("Name", "a"), HaveField("Name", "c"), HaveField("Name", "e")))
}

func TestOwnStopsStayWithinMaxUnavailable(t *testing.T) {
	type budget = policyv1.PodDisruptionBudget
	for name, c := range map[string]struct {
		change           func(*budget, *corev1.Pod)
		allowed, charges bool
	}{
		"all are up":  {func(*budget, *corev1.Pod) {}, true, true},
		"one is down": {func(b *budget, _ *corev1.Pod) { b.Status.CurrentHealthy = 2 }, false, false},
		"it is that one": {func(b *budget, pod *corev1.Pod) {
			b.Status.CurrentHealthy, pod.Status.Conditions = 2, nil
		}, true, false},
		"no protection":            {func(b *budget, _ *corev1.Pod) { b.Annotations = nil }, false, false},
		"a budget not yet counted": {func(b *budget, _ *corev1.Pod) { b.Generation++ }, false, false},
		"it has been charged": {func(b *budget, pod *corev1.Pod) {
			b.Status.CurrentHealthy, b.Status.DisruptedPods = 2, map[string]metav1.Time{pod.Name: ago(0)}
		}, true, false},
	} {
		g := NewWithT(t)
		pod, _ := newScene(t).run(0)
		b := &budget{Status: policyv1.PodDisruptionBudgetStatus{DesiredHealthy: 3, CurrentHealthy: 3}}
		b.Annotations = map[string]string{berth.AnnotationOwnStops: "1"}
		c.change(b, pod)
		allowed, charged := OwnStop(b, pod, now)
		g.Expect([]bool{allowed, charged != nil}).To(Equal([]bool{c.allowed, c.charges}), name)
		if charged != nil {
			pod.Name = "another"
			again, _ := OwnStop(charged, pod, now)
			g.Expect(again).To(BeFalse(), "one allowance served twice")
		}
	}
}

package instance

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
)

// retiring is three instances under erasing policies, of which the middle one is retired, after a change.
func retiring(change func(*scene)) func(*scene) {
	return three(func(s *scene) {
		s.erasing()
		s.replicas(2)
		s.spec.Retired, s.spec.Hooks.BeforeRetire = []int32{1}, &corev1.Container{Name: "leave", Image: "one"}
		change(s)
	})
}

func hookIn(p *Plan) *corev1.Pod { return p.Lists()[0][0].(plan.Create).Object.(*corev1.Pod) }

// hook goes one step on, and adds the pod that this made.
func (s *scene) hook() *corev1.Pod {
	p := s.decide()
	pod := hookIn(p)
	pod.UID, pod.Status.Phase = "hook", corev1.PodRunning
	s.Task.Status, s.Hooks = p.Status, append(s.Hooks, pod)
	return pod
}

func exited(pod *corev1.Pod, code int32) {
	pod.Status.Phase = corev1.PodFailed
	if code == 0 {
		pod.Status.Phase = corev1.PodSucceeded
	}
	end := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error", Message: "last words"}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Terminated: end}}}
}

func (s *scene) wantAgain() { s.spec.Retired = nil; s.replicas(3) }

func (s *scene) hookDone() { s.status(1).Retirement = &berth.RetirementStatus{Done: true} }

func told(name, value string) func(Gomega, *Plan) {
	return func(g Gomega, p *Plan) {
		g.Expect(hookIn(p).Spec.Containers[0].Env).To(ContainElement(corev1.EnvVar{Name: name, Value: value}))
	}
}

func TestRetiring(t *testing.T) {
	const run, drop = "run db-1-retire", "delete db-1-retire"
	decisions(t, []decision{
		{name: "with no hook it just stops", given: retiring(func(s *scene) { s.spec.Hooks = berth.Hooks{} }),
			reason: berth.ReasonStopping, does: does("delete db-1")},
		{name: "under OrderedReady too", reason: berth.ReasonStopping, does: does("delete db-1"),
			given: retiring(func(s *scene) { s.spec.Hooks, s.spec.PodManagementPolicy = berth.Hooks{}, berth.OrderedReady })},
		{name: "the hook runs first", given: retiring(func(*scene) {}), reason: berth.ReasonRetiring, does: does(run),
			also: told("BERTH_REMAINING", "db-0 db-2")},
		{name: "on a scale-down too, highest first", reason: berth.ReasonRetiring, does: does("run db-2-retire"),
			given: retiring(func(s *scene) { s.spec.Retired = nil; s.replicas(1) }), also: told("BERTH_REACHABLE", "true")},
		{name: "one at a time", reason: berth.ReasonRetiring, given: retiring(func(s *scene) { s.hook(); s.replicas(1) })},
		{name: "a stranded instance's is told so", reason: berth.ReasonNodeLost, does: does(run),
			given: retiring(func(s *scene) { s.loseFirstNode() }), also: told("BERTH_REACHABLE", "false")},
		{name: "a pod that goes meanwhile comes back", reason: berth.ReasonRetiring, does: does("create db-1"),
			given: retiring(func(s *scene) { s.hook(); s.dropPod(1) })},
		{name: "nothing runs while the task is suspended", reason: berth.ReasonRetiring, says: "resumed",
			given: retiring(func(s *scene) { s.spec.Suspend, s.Pods = true, nil })},
		{name: "success lets the pod go", given: retiring(func(s *scene) { exited(s.hook(), 0) }),
			reason: berth.ReasonStopping, does: does("delete db-1", drop)},
		{name: "and then the claims", given: retiring(func(s *scene) { s.hookDone(); s.dropPod(1) }),
			reason: berth.ReasonStopping, does: does("delete db-1.data (WhenScaled)")},
		{name: "a failure leaves all", given: retiring(func(s *scene) { exited(s.hook(), 3) }),
			reason: berth.ReasonHookFailed, says: "exit with 3 (Error): last words"},
		{name: "so does a 0 on being evicted", reason: berth.ReasonHookFailed, given: retiring(func(s *scene) {
			pod := s.hook()
			exited(pod, 0)
			setCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue, ago(0))
		})},
		{name: "and an earlier retirement's success", reason: berth.ReasonRetiring, does: does(drop),
			given: retiring(func(s *scene) { exited(s.hook(), 0); s.status(1).Retirement.Generation++ })},
		{name: "a failed pod makes way for the next run", reason: berth.ReasonHookFailed, does: does(drop),
			given: retiring(func(s *scene) {
				exited(s.hook(), 3)
				s.status(1).Retirement.Failures, s.status(1).Retirement.After = 1, new(ago(time.Second))
			})},
		{name: "a hook that cannot start gives way to a corrected one", reason: berth.ReasonRetiring, does: does(drop),
			given: retiring(func(s *scene) {
				s.hook().Status.Phase = corev1.PodPending
				s.spec.Hooks.BeforeRetire.Image = "two"
			})},
		{name: "wanted again, a running hook finishes", given: retiring(func(s *scene) { s.hook(); s.wantAgain() }),
			reason: berth.ReasonRetiring},
		{name: "if it has failed, the instance stays", reason: berth.ReasonReady, does: does(drop),
			given: retiring(func(s *scene) { exited(s.hook(), 3); s.status(1).Retirement.Failures = 1; s.wantAgain() })},
		{name: "so it does if the hook has left the spec too", reason: berth.ReasonRetiring,
			given: retiring(func(s *scene) { s.hook(); s.wantAgain(); s.spec.Hooks = berth.Hooks{} })},
		{name: "if it has succeeded, the instance is replaced, with the trash at worst", reason: berth.ReasonReplacing,
			given: retiring(func(s *scene) { s.hookDone(); s.wantAgain() }),
			does:  does("supersede db-1.data by 1 (ClaimDeleted)")},
		{name: "also if its claims have gone", reason: berth.ReasonReplacing,
			given: retiring(func(s *scene) { s.hookDone(); s.dropPod(1); s.wantAgain(); s.made = slices.Delete(s.made, 1, 2) }),
			also: func(g Gomega, p *Plan) {
				g.Expect(p.Status.Instances[1]).To(And(HaveField("Retirement", BeNil()), HaveField("Incarnation", int32(1))))
			}},
		{name: "one that is being replaced is a member too", reason: berth.ReasonRetiring, does: does(run),
			given: retiring(func(s *scene) {
				s.made[1].Claim.Annotations[berth.AnnotationSupersededBy] = "1"
				s.dropPod(1)
				s.spec.Stopped = []int32{1}
			})},
		{name: "a rollout goes before a hook", given: retiring(func(s *scene) { s.newImage() }),
			reason: berth.ReasonRetiring, says: "waits for the other instances", does: does("evict db-2")},
		{name: "and waits for one that runs", given: retiring(func(s *scene) { s.hook(); s.newImage() }),
			reason: berth.ReasonRetiring},
		{name: "a member that is down goes first", reason: berth.ReasonRetiring, does: does(run),
			given: retiring(func(s *scene) { s.replicas(1); s.dropPod(1); s.spec.Stopped = []int32{1} })},
		{name: "a hook on a lost node is not run again", reason: berth.ReasonHookFailed, says: "--force",
			given: retiring(func(s *scene) { s.hook().Spec.NodeName = "gone" })},
		{name: "a hook cannot mount the data", reason: berth.ReasonInvalidSpec, says: `mounts "data"`,
			given: retiring(func(s *scene) {
				s.wantAgain()
				s.spec.Hooks.BeforeRetire.VolumeMounts = []corev1.VolumeMount{{Name: "data"}}
			})},
	})
}

func TestTheBudgetCoversMembersUntilTheirHookHasRun(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	retiring(func(*scene) {})(s)
	g.Expect(s.spec.Indexes()).To(Equal([]int32{0, 2}))
	g.Expect(Budgeted(s.Task)).To(BeEquivalentTo(3))
	s.hookDone()
	g.Expect(Budgeted(s.Task)).To(BeEquivalentTo(2))
}

func TestAMemberThatItsHookRemovedNeverReturnsOnItsOldData(t *testing.T) {
	for name, keeps := range map[string]func(*scene){
		"under Retain":   func(s *scene) { s.spec.Retention = berth.Retention{} },
		"inherited data": func(s *scene) { s.made[1].Claim.Labels[berth.LabelTaskUID] = "earlier" },
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(t)
			retiring(func(s *scene) { s.hookDone(); s.dropPod(1); keeps(s) })(s)
			p := s.decide()
			g.Expect(words(p.Lists()...)).To(Equal(does("supersede db-1.data by 1 ()")))
			g.Expect(p.Status.Instances[1].Retirement).NotTo(BeNil(), "until the claim says it")

			s.made[1].Claim.Annotations[berth.AnnotationSupersededBy] = "1"
			s.pass()
			g.Expect(s.Task.Status.Instances).To(HaveLen(2))
			s.wantAgain()
			g.Expect(words(s.decide().Lists()...)).To(Equal(does("create db-1-r1.data", "create db-1-r1")))
		})
	}
}

func TestAHookThatSucceededCountsAlthoughItHasLeftTheSpec(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	retiring(func(s *scene) { exited(s.hook(), 0); s.spec.Hooks = berth.Hooks{} })(s)
	g.Expect(s.decide().Status.Instances[1].Retirement).To(HaveValue(HaveField("Done", true)))
}

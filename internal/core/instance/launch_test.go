package instance

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// rivals is the room that another task is taking for so many volumes of 10Mi.
func rivals(t *testing.T, n int32) []Want {
	s := newScene(t)
	s.replicas(n)
	return s.decide().InFlight
}

func confinedTo(operator corev1.NodeSelectorOperator, nodes ...string) func(Gomega, *Plan) {
	return func(g Gomega, p *Plan) {
		terms := createdPod(p).Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		want := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: operator, Values: nodes}
		g.Expect(terms[0].MatchExpressions).To(ConsistOf(want))
	}
}

func holdsNoRoom(g Gomega, p *Plan) {
	g.Expect(p.InFlight).To(BeEmpty())
	g.Expect(p.Waiting).To(HaveEach(HaveField("Yields", true)))
}

func (s *scene) ownSpread() {
	s.spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{WhenUnsatisfiable: corev1.DoNotSchedule},
	}
}

func TestALaunch(t *testing.T) {
	const placing, full = berth.ReasonProvisioning, berth.ReasonInsufficientCapacity
	first := does("create db-0.data", "create db-0")
	twoForOnePlace := func(s *scene) {
		s.size("100Mi")
		s.replicas(2)
	}
	decisions(t, []decision{
		{name: "makes the claims, then the pod", given: func(*scene) {}, reason: placing, does: first,
			also: func(g Gomega, p *Plan) {
				g.Expect(p.Lists()[0][0].(plan.Create).Object.GetLabels()).To(HaveKeyWithValue(berth.LabelTaskUID, "task"))
				g.Expect(p.InFlight).To(ConsistOf(HaveField("Count", 1)))
				pod := createdPod(p)
				g.Expect(pod.Spec.Affinity).To(BeNil())
				g.Expect(pod.Spec.SecurityContext.FSGroupChangePolicy).To(HaveValue(BeEquivalentTo("OnRootMismatch")))
				g.Expect(pod.Spec.Containers[0].VolumeMounts).To(ConsistOf(HaveField("MountPath", "/data")))
			}},
		{name: "returns to its data at the restart priority", reason: berth.ReasonStarting, says: "on n1",
			given: func(s *scene) {
				s.stopped(0)
				s.RestartClass = "high"
			}, does: does("create db-0"),
			also: func(g Gomega, p *Plan) { g.Expect(createdPod(p).Spec.PriorityClassName).To(Equal("high")) }},
		{name: "names the few nodes with room", given: func(s *scene) { s.node("n2", 5) }, reason: placing, does: first,
			also: confinedTo(corev1.NodeSelectorOpIn, "n1")},
		{name: "or the few without", reason: placing, does: first, given: func(s *scene) {
			s.node("n2", 5)
			s.node("n3", 100)
		}, also: confinedTo(corev1.NodeSelectorOpNotIn, "n2")},
		{name: "leaves a pod's own spread alone", reason: placing, does: first, given: func(s *scene) {
			s.node("n2", 5)
			s.ownSpread()
		}, also: func(g Gomega, p *Plan) { g.Expect(createdPod(p).Spec.Affinity).To(BeNil()) }},
		{name: "and beside the task's spread rules out only full domains", reason: placing, given: func(s *scene) {
			s.node("n2", 5)
			s.node("n3", 100)
			s.ownSpread()
			s.replicas(3)
			s.spec.Spread = []berth.SpreadRule{{TopologyKey: corev1.LabelHostname, Max: 1}}
			s.run(0)
		}, does: does("create db-1.data", "create db-1"), also: confinedTo(corev1.NodeSelectorOpIn, "n2", "n3")},
		{name: "counts a stopped instance's data in spread", reason: berth.ReasonSpreadUnsatisfied, given: func(s *scene) {
			s.spec.Spread = []berth.SpreadRule{{TopologyKey: corev1.LabelHostname, Max: 1}}
			s.stopped(1)
		}},
		{name: "goes by what admission adds", reason: placing, does: first, given: func(s *scene) {
			s.Nodes["n1"].Spec.Taints = []corev1.Taint{{Key: "sandbox", Effect: corev1.TaintEffectNoSchedule}}
			s.Admitted = cluster.FilterFor(&corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "sandbox"}}})
		}},
		{name: "counts an ephemeral volume", reason: placing, does: first, given: func(s *scene) {
			s.node("n2", 20)
			s.ephemeral("run")
		}, also: confinedTo(corev1.NodeSelectorOpIn, "n1")},

		{name: "makes no more pods than there is room for", given: twoForOnePlace, reason: full, does: first,
			also: func(g Gomega, p *Plan) { g.Expect(p.Waiting).To(ConsistOf(HaveField("MayFit", true))) }},
		{name: "leaves rivals their room", given: func(s *scene) { s.Rivals = rivals(t, 10) }, reason: full},
		{name: "takes what they leave", given: func(s *scene) { s.Rivals = rivals(t, 9) }, reason: placing, does: first},
		{name: "holds no room for a pod that no node can run", reason: full, does: first, given: func(s *scene) {
			twoForOnePlace(s)
			s.spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("1000")}
		}, also: holdsNoRoom},
		{name: "nor while the API server refuses", reason: berth.ReasonNameConflict, does: first, given: func(s *scene) {
			twoForOnePlace(s)
			s.Refused = berth.Because(berth.ReasonNameConflict, "taken")
		}, also: holdsNoRoom},
		{name: "tries one instance while the API server refuses", reason: berth.ReasonCreateRefused, does: first,
			given: func(s *scene) {
				s.replicas(3)
				s.Refused = berth.Because(berth.ReasonCreateRefused, "over quota")
			}},

		{name: "is refused by every disk", given: func(s *scene) { s.size("1Gi") }, reason: berth.ReasonNoMatchingDisk},
		{name: "is not while the pool finds its disks", reason: berth.ReasonPoolNotReady, given: func(s *scene) {
			s.size("1Gi")
			s.Pools["pool"].Status.Conditions = nil
		}},
		{name: "waits for a new pool's first scan", reason: berth.ReasonPoolNotReady, given: func(s *scene) {
			s.Pools["pool"].Status.Conditions, s.Pools["pool"].CreationTimestamp = nil, ago(time.Second)
		}},
		{name: "needs its pool", given: func(s *scene) { s.Pools = nil }, reason: berth.ReasonPoolNotFound},
		{name: "needs it open", reason: berth.ReasonPoolNotReady,
			given: func(s *scene) { s.Pools["pool"].DeletionTimestamp = deleted() }},
		{name: "needs a valid expression", reason: berth.ReasonInvalidSpec, says: `volume "data"`,
			given: func(s *scene) { s.spec.Volumes[0].DiskPath = &berth.DiskPathFilter{MatchRegex: "("} }},
		{name: "needs a template", reason: berth.ReasonInvalidSpec,
			given: func(s *scene) { s.Problem = berth.Because(berth.ReasonInvalidSpec, "no valid pod") }},
		{name: "never starts empty beside an orphan", reason: berth.ReasonOrphanFound, given: func(s *scene) {
			ref := &berth.ClaimRef{Namespace: "ns", Task: "db", Volume: "data"}
			s.ledgers["n1"].Status.Volumes = []berth.VolumeStatus{{ID: "v-1", State: berth.VolumeOrphan, Claim: ref}}
		}},
		{name: "waits for a closed volume, and names the way out", reason: berth.ReasonVolumeOverSize,
			says: "berth.dev/trim=true", given: func(s *scene) { s.report(s.stopped(0)).State = berth.VolumeHeld }},
		{name: "waits for a deleted claim", reason: berth.ReasonStopping,
			given: func(s *scene) { s.stopped(0).Claim.DeletionTimestamp = deleted() }},
		{name: "waits for a revoked one", reason: berth.ReasonStopping, says: "revoked", given: func(s *scene) {
			s.stopped(0)
			s.ledgers["n1"].Spec.Reservations[0].Revoked = true
		}},

		{name: "is in order under OrderedReady", reason: placing, does: first, given: func(s *scene) {
			s.replicas(2)
			s.spec.PodManagementPolicy = berth.OrderedReady
		}},
		{name: "keeps to parallelism", reason: berth.ReasonQueued, given: func(s *scene) {
			s.job()
			s.replicas(2)
			s.spec.Parallelism = ptr.To[int32](1)
			s.run(0)
		}},
		{name: "backs off after a failure", reason: berth.ReasonBackOff, given: func(s *scene) {
			s.status(0).Retry = &berth.RetryStatus{After: ago(-time.Minute)}
		}},
		{name: "backs off whatever ended its pods", reason: berth.ReasonBackOff, says: "9 pods in a row",
			given: func(s *scene) { s.Starts = map[int32]Starts{0: {Count: 9, Last: now}} },
			also:  func(g Gomega, p *Plan) { g.Expect(p.Alarm.After).To(Equal(64 * time.Second)) }},
		{name: "avoids the node where nothing started", reason: placing, does: first, given: func(s *scene) {
			s.node("n2", 100)
			s.status(0).Retry = &berth.RetryStatus{Avoid: "n1"}
		}, also: confinedTo(corev1.NodeSelectorOpIn, "n2")},
	})
}

func (s *scene) ephemeral(name string) {
	template := &corev1.PersistentVolumeClaimTemplate{}
	template.Spec.StorageClassName = ptr.To("pool")
	template.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("50Mi")}
	source := corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: template}}
	s.spec.Template.Spec.Volumes = []corev1.Volume{{Name: name, VolumeSource: source}}
}

func TestAPodThatWaitsForItsVolumes(t *testing.T) {
	waiting := func(age time.Duration, then func(*scene, *corev1.Pod)) func(*scene) {
		return func(s *scene) {
			s.claim(0, 0, "data")
			then(s, s.pod(0, age))
		}
	}
	turnDown := func(_ *scene, pod *corev1.Pod) {
		setCondition(pod, corev1.PodScheduled, corev1.ConditionFalse, metav1.Time{})
	}
	noneInFlight := func(g Gomega, p *Plan) { g.Expect(p.InFlight).To(BeEmpty()) }
	decisions(t, []decision{
		{name: "holds its room", given: waiting(time.Second, func(*scene, *corev1.Pod) {}), reason: berth.ReasonProvisioning,
			also: func(g Gomega, p *Plan) { g.Expect(p.InFlight).To(HaveLen(1)) }},
		{name: "not once it is turned down", given: waiting(5*time.Second, turnDown), reason: berth.ReasonUnschedulable,
			also: noneInFlight},
		{name: "nor for ever", given: waiting(time.Minute, func(*scene, *corev1.Pod) {}), reason: berth.ReasonProvisioning,
			also: noneInFlight},
		{name: "is withdrawn when the room has gone", reason: berth.ReasonProvisioning, does: does("withdraw db-0"),
			given: waiting(time.Second, func(s *scene, _ *corev1.Pod) { s.cordon("n1") })},
		{name: "and when it is kept from a node that now has room", reason: berth.ReasonUnschedulable,
			given: waiting(time.Minute, func(s *scene, pod *corev1.Pod) {
				turnDown(s, pod)
				cluster.RequireHostnames(&pod.Spec, corev1.NodeSelectorOpIn, []string{"n1"})
				s.node("n2", 100)
			}), does: does("withdraw db-0")},
		{name: "is made again if its claim is gone", given: func(s *scene) { s.pod(0, time.Second) },
			reason: berth.ReasonStopping, does: does("delete db-0")},
		{name: "is not for an ephemeral claim with a name like an incarnation's", reason: berth.ReasonProvisioning,
			given: func(s *scene) {
				s.ephemeral("run")
				waiting(time.Second, func(*scene, *corev1.Pod) {})(s)
			}},
	})
}

func TestALargeTaskStartsInBatchesAndFilesFewWants(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.replicas(1000)
	s.node("n2", 100000)
	p := s.decide()
	g.Expect(p.Lists()).To(HaveLen(maxLaunches))
	g.Expect(p.InFlight).To(ConsistOf(HaveField("Count", maxLaunches)))
	g.Expect(p.InFlight[0].FitsOn(s.Fleet[0])).To(BeTrue())
	g.Expect(new(Want).FitsOn(s.Fleet[0])).To(BeFalse())
}

func TestAPlanAsksForWhatItNeeds(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	s.Has = 0
	g.Expect(s.decide().Needs).To(Equal(plan.ReadFleet | ReadAdmitted))
	s.Has = plan.ReadFleet | ReadAdmitted
	g.Expect(s.decide().Needs).To(Equal(plan.ReadLive))
	s.Has = 0
	s.run(0)
	g.Expect(s.decide().Needs).To(BeZero(), "a task at rest")
}

func TestStartsAreCountedUntilAPause(t *testing.T) {
	g, starts := NewWithT(t), Starts{Count: 7, Last: now}
	g.Expect(starts.WithStart(now.Add(maxBackoff)).Count).To(BeEquivalentTo(8))
	g.Expect(starts.WithStart(now.Add(time.Hour)).Count).To(BeEquivalentTo(1))
}

func TestAPrediction(t *testing.T) {
	for _, row := range []struct {
		name           string
		parallelism    *int32
		whenSucceeded  berth.RetentionPolicy
		fitting, later int
		refused        bool
	}{
		{"all at once", nil, berth.Delete, 10, 0, true},
		{"a few at a time", ptr.To[int32](4), berth.Delete, 4, 16, false},
		{"a few at a time that keep their room", ptr.To[int32](4), berth.Retain, 10, 0, true},
	} {
		t.Run(row.name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(t)
			s.job()
			s.replicas(20)
			s.spec.Parallelism, s.spec.Retention.WhenSucceeded = row.parallelism, row.whenSucceeded
			p := Predict(s.world(), now)
			g.Expect([]int{p.Fitting, p.Later}).To(Equal([]int{row.fitting, row.later}))
			g.Expect(p.Refusal != nil).To(Equal(row.refused))
			g.Expect(s.Fleet[0].Node.Disks[0].Room.Firm).To(BeEquivalentTo(100*mi), "the world is left as it was")
		})
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, replicas := range []int32{100, 1000} {
		b.Run(fmt.Sprint(replicas, " waiting"), func(b *testing.B) {
			s := newScene(b)
			s.replicas(replicas)
			w := s.world()
			for b.Loop() {
				Decide(w, now)
			}
		})
	}
}

func TestAnUnreadableSpecIsPredictedToFitNowhere(t *testing.T) {
	s := newScene(t)
	s.Task.Unreadable = "the spec is too long"
	NewWithT(t).Expect(Predict(s.world(), now).Refusal).To(HaveField("Reason", berth.ReasonInvalidSpec))
}

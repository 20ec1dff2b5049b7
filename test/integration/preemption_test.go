package integration

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

var _ = Describe("Preemption for a disk selector", func() {
	ssd := &metav1.LabelSelector{MatchLabels: map[string]string{"media": "ssd"}}
	cpu := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("3")}
	var victim *corev1.Pod

	BeforeEach(func() {
		rule := berth.DiskRule{Name: "ssd", Type: berth.DiskPath, Path: "/mnt/pssd*", Labels: ssd.MatchLabels}
		w.DiskPool.Spec.Disks = slices.Insert(w.DiskPool.Spec.Disks, 0, rule)
		w.Open(sim.Disks{"/mnt/p": 100}, sim.Disks{"/mnt/pssd": 100})
		victim = w.NewPod("victim")
		victim.Spec.NodeName, victim.Spec.Containers[0].Resources.Requests = w.Nodes[1].Name, cpu
		class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}, Value: 10}
		w.Make(victim, class)
		w.Pod("victim")
	})

	It("makes room for a pod on the one node that has its disk", func() {
		claim, pod := w.NewClaim("data", "10Mi"), w.NewPod("urgent", "data")
		claim.Spec.Selector = ssd
		pod.Spec.PriorityClassName, pod.Spec.Containers[0].Resources.Requests = w.Namespace, cpu
		w.Soon(func(g Gomega) { g.Expect(w.Client.Create(w.Ctx, pod)).To(Succeed()) })
		w.Make(claim)
		Expect(w.Pod("urgent").Spec.NodeName).To(Equal(w.Nodes[1].Name))
		w.AwaitGone(victim)
	})

	It("does so for a task", func() {
		w.Task("urgent").CPU("3").Volume("data", "10Mi").With(func(s *kit.Spec) {
			s.Volumes[0].DiskSelector, s.Template.Spec.PriorityClassName = ssd, w.Namespace
		}).Run()
		w.AwaitGone(victim)
	})

	It("makes no volume for a pod that can preempt nobody", func() {
		claim, pod := w.NewClaim("data", "10Mi"), w.NewPod("equal", "data")
		claim.Spec.Selector, pod.Spec.Containers[0].Resources.Requests = ssd, cpu
		w.Make(claim, pod)
		awaitUnschedulable("equal")
		settle(w.Nodes[1], 4)
		Expect(w.Holdings()).To(BeEmpty())
		w.Delete(victim)
		Expect(w.Pod("equal").Spec.NodeName).To(Equal(w.Nodes[1].Name))
	})
})

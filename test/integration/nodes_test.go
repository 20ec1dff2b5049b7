package integration

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/newnode"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// putOutOfService does what an administrator and Kubernetes' pod collector do with a dead machine.
func putOutOfService(n *sim.Node) {
	w.Must(n.SetDown(true))
	kit.Edit(w.Kit, kit.Await[corev1.Node](w.Kit, "/"+n.Name), func(node *corev1.Node) {
		taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}
		node.Spec.Taints = append(node.Spec.Taints, taint)
	})
	w.Must(w.Client.DeleteAllOf(w.Ctx, &corev1.Pod{}, client.InNamespace(w.Namespace),
		client.MatchingFields{"spec.nodeName": n.Name}, client.GracePeriodSeconds(0)))
}

var _ = Describe("onNodeLoss: Replace", func() {
	It("pauses for two nodes, starts a StatefulSet elsewhere for one, and keeps its data", func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		w.DiskPool.Spec.OnNodeLoss = berth.NodeLoss{Policy: berth.OnLossReplace, After: kit.Span(2 * time.Second)}
		w.Open(sim.Disks{"/mnt/p": 100}, sim.Disks{"/mnt/p": 100})
		w.Make(w.NewStatefulSet("db", 2, w.NewClaim("data", "60Mi")))
		lost, flaky := cluster.Kubelet.Node(w.Pod("db-0").Spec.NodeName), cluster.Kubelet.Node(w.Pod("db-1").Spec.NodeName)
		old, id, tenant, other := w.Claim("data-db-0"), w.VolumeID("data-db-0"), w.Tenant("data-db-0"), w.Claim("data-db-1")
		spare := w.Add(sim.Disks{"/mnt/p": 100})

		w.Must(flaky.SetDown(true))
		putOutOfService(lost)
		w.AwaitEvent(w.Namespace, berth.ReasonReplacementPaused, flaky.Name)
		settle(spare, 12)
		Expect(w.Claim("data-db-0").UID).To(Equal(old.UID))

		w.Must(flaky.SetDown(false))
		Expect(w.Pod("db-0").Spec.NodeName).To(Equal(spare.Name))
		Expect(w.Claim("data-db-1").UID).To(Equal(other.UID))

		w.Must(lost.SetDown(false))
		w.Soon(func(g Gomega) { g.Expect(w.Berth("volumes")).To(MatchRegexp(id + ".*Retained")) })
		w.Berth("restore", id, "--claim", "old", "--yes")
		Expect(w.Tenant("old")).To(Equal(tenant))
	})
})

var _ = Describe("A pool with new nodes", func() {
	BeforeEach(func() {
		w.DiskPool.Spec.NewNodes = []berth.NewNode{{
			Autoscaler: berth.AutoscalerCluster, Labels: map[string]string{sim.LabelWorld: w.Namespace},
			Disks: []berth.NewDisk{{Path: "/mnt/p", Capacity: resource.MustParse("100Mi")}},
		}}
		w.Open(sim.Disks{"/mnt/p": 100}).Task("holder").Volume("data", "60Mi").Run()
	})

	It("asks for one for a task, and for another for a pod, and not for what no node would hold", func() {
		w.Task("huge").Volume("data", "1Gi").Create().Await(berth.ReasonNoMatchingDisk)
		t := w.Task("db").Volume("data", "60Mi").Create()
		awaitUnschedulable(newnode.Name(t.UID))
		w.AwaitEvent(w.Namespace, berth.ReasonNodeRequested, newnode.Name(t.UID))
		w.Add(sim.Disks{"/mnt/p": 100})
		t.Await(berth.ReasonReady)

		pod := w.NewPod("plain", "data")
		w.Make(w.NewClaim("data", "60Mi"), pod)
		awaitUnschedulable(newnode.Name(pod.UID))
		w.Add(sim.Disks{"/mnt/p": 100})
		w.Pod("plain")
		w.Soon(func(g Gomega) { g.Expect(w.Pods()).To(ConsistOf("holder-0", "db-0", "plain")) })
	})

	It("asks for no more when a new one has less than the pool says", func() {
		t := w.Task("db").Volume("data", "60Mi").Create()
		awaitUnschedulable(newnode.Name(t.UID))
		small := w.Add(sim.Disks{"/mnt/p": 10})
		w.Soon(func(g Gomega) { g.Expect(w.Pods()).To(ConsistOf("holder-0")) })
		settle(small, 8)
		Expect(w.Pods()).To(ConsistOf("holder-0"))
	})
})

var _ = Describe("A Windows node", func() {
	It("does not keep a pool Discovering", func() {
		labels := map[string]string{sim.LabelWorld: w.Namespace, corev1.LabelOSStable: "windows"}
		windows, err := cluster.AddNode(w.Namespace+"-windows", sim.NodeOptions{Labels: labels})
		w.Must(err)
		DeferCleanup(windows.Remove)
		w.Open(sim.Disks{"/mnt/p": 100, "/mnt/m": 10}).AwaitPool(HaveField("Reason", berth.ReasonReady))
	})
})

package integration

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// standInAgent makes a pod with an agent's labels, whose readiness the test sets.
func standInAgent(namespace string, n *sim.Node) (setReady func(corev1.ConditionStatus)) {
	pod := w.NewPod("agent-" + n.Name)
	pod.Namespace, pod.Spec.NodeName, pod.Spec.Containers[0].Image = namespace, n.Name, kit.MissingImage
	pod.Labels = map[string]string{"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "agent"}
	w.Make(pod)
	DeferCleanup(func() error {
		return client.IgnoreNotFound(w.Client.Delete(w.Ctx, pod, client.GracePeriodSeconds(0)))
	})
	return func(status corev1.ConditionStatus) {
		longAgo := metav1.NewTime(time.Now().Add(-90 * time.Second))
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: longAgo}}
		w.Must(w.Client.Status().Update(w.Ctx, pod))
	}
}

// answersNo waits until a command exits with 1 and its output matches, and returns the output.
func answersNo(matcher OmegaMatcher, args ...string) (out string) {
	GinkgoHelper()
	w.Soon(func(g Gomega) {
		var code int
		out, code = w.Plugin("", append(args, "-n", w.Namespace)...)
		g.Expect(out).To(matcher)
		g.Expect(code).To(Equal(cli.ExitNo), out)
	})
	return out
}

var _ = Describe("What is down", func() {
	It("shows, for an agent, in the pool, audit, explain and disks, until it is back", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100, "/mnt/m": 10}).Nodes[0]
		t := w.Task("db").Volume("data", "10Mi").Run()
		standInAgent(w.Namespace, n)(corev1.ConditionTrue) // A tenant's pod proves nothing.
		setReady := standInAgent(sim.Namespace, n)
		setReady(corev1.ConditionFalse)

		w.AwaitPool(because(berth.ReasonAgentDown, n.Name), HaveField("Status", metav1.ConditionFalse))
		t.Await(berth.ReasonAgentDown)
		offers(0)
		answersNo(MatchRegexp(n.Name+" +agent +is not running"), "audit", "--wait=0s")
		for _, subject := range []string{"db", "claim/db-0.data", "pod/db-0"} {
			Expect(answersNo(ContainSubstring("AgentDown"), "explain", subject)).NotTo(ContainSubstring("replace"))
		}
		Expect(w.Berth("disks", n.Name)).To(ContainSubstring("Healthy,AgentDown"))
		waiting := w.Task("new").Volume("data", "10Mi").Create()
		Expect(waiting.Await(berth.ReasonDiskUnavailable)).To(ContainSubstring("agent is not running"))

		settle(n, 3)
		writes := traffic.since()
		settle(n, 6)
		Expect(mine(writes())).To(BeEmpty())

		setReady(corev1.ConditionTrue)
		w.AwaitPool(HaveField("Reason", berth.ReasonReady))
		waiting.Await(berth.ReasonReady)
		t.Await(berth.ReasonReady)
		w.Berth("explain", "claim/db-0.data")
	})

	It("shows, for the manager, in audit and explain", func() {
		w.Open(sim.Disks{"/mnt/p": 100}).Task("db").Volume("data", "10Mi").Run()
		manager.Stop()
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: sim.Namespace, Name: "berth-manager"},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: ptr.To("gone"), RenewTime: ptr.To(metav1.NewMicroTime(time.Now().Add(-21 * time.Minute))),
			},
		}
		w.Make(lease)
		DeferCleanup(func() { w.Delete(lease) })
		answersNo(MatchRegexp("manager +has not renewed its lease"), "audit", "--wait=0s")
		answersNo(ContainSubstring("task/db: ManagerDown"), "explain", "db")

		kit.Edit(w.Kit, lease, func(l *coordinationv1.Lease) { l.Spec.RenewTime = ptr.To(metav1.NowMicro()) })
		Expect(w.Berth("explain", "db")).To(ContainSubstring("task/db: Ready"))
	})
})

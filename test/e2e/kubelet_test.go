//go:build lab

package e2e

import (
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/lab"
	"berth.dev/berth/test/tools"
)

const (
	// Scripts that run until they are told to stop.
	stopsWith0 = `trap "exit 0" TERM; sleep 9999 & wait`
	// Berth tells a dead sandbox from a status alone only if the exit comes in a later second.
	stopsSlowlyWith = `trap "sleep 2; exit %d" TERM; sleep 9999 & wait`
	stopsWith1      = `trap "exit 1" TERM; sleep 9999 & wait`

	holdPod = "example.com/hold"
)

// killSandbox ends a pod's sandbox under its containers.
func killSandbox(n *lab.Node, pod string) {
	filter := fmt.Sprintf(`labels."io.kubernetes.pod.namespace"==%s,labels."io.kubernetes.pod.name"==%s,%s`,
		k.Namespace, pod, `labels."io.cri-containerd.kind"==sandbox`)
	// An earlier pod of the same name may have left a sandbox that no longer runs.
	on(n, fmt.Sprintf(`ctr -n k8s.io containers ls -q '%s' >/run/sandboxes
		ctr -n k8s.io tasks kill -s KILL $(ctr -n k8s.io tasks ls -q | grep -Ff /run/sandboxes)`, filter))
}

// barePod runs one container for each script on node2. A finalizer keeps its last status readable.
func barePod(name string, policy corev1.RestartPolicy, scripts ...string) *corev1.Pod {
	pod := k.NewPod(name)
	pod.Finalizers = []string{holdPod}
	pod.Spec.NodeName, pod.Spec.RestartPolicy = node2.Name, policy
	pod.Spec.TerminationGracePeriodSeconds = ptr.To[int64](10)
	container := pod.Spec.Containers[0]
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	pod.Spec.Containers = nil
	for i, script := range scripts {
		container.Name, container.Command = fmt.Sprint("c", i), []string{"sh", "-c", script}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	return pod
}

func sandboxIs(status corev1.ConditionStatus) OmegaMatcher {
	return ContainElement(And(HaveField("Type", corev1.PodReadyToStartContainers), HaveField("Status", status)))
}

func hasEnded(g Gomega, pod *corev1.Pod) {
	g.Expect(claims.Ended(pod)).To(BeTrue())
	if pod.Status.ContainerStatuses != nil && pod.Status.Reason == "" {
		g.Expect(pod.Status.Conditions).To(sandboxIs(corev1.ConditionFalse))
	}
}

func hasCrashedAgain(g Gomega, pod *corev1.Pod) {
	g.Expect(pod.Status.ContainerStatuses).To(HaveEach(And(
		HaveField("RestartCount", BeNumerically(">", 0)), HaveField("State.Running", BeNil()))))
}

func runsAgain(g Gomega, pod *corev1.Pod) {
	g.Expect(pod.Status.ContainerStatuses).To(HaveEach(And(
		HaveField("RestartCount", BeNumerically(">", 0)), HaveField("Ready", true))))
	g.Expect(pod.Status.Conditions).To(sandboxIs(corev1.ConditionTrue))
}

// record writes a pod's status to the decision tables' test data, if BERTH_RECORD is set.
func record(pod *corev1.Pod) {
	if os.Getenv("BERTH_RECORD") == "" {
		return
	}
	text, err := yaml.Marshal(corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Generation: pod.Generation, CreationTimestamp: pod.CreationTimestamp,
			DeletionTimestamp: pod.DeletionTimestamp, DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
		},
		Spec:   corev1.PodSpec{RestartPolicy: pod.Spec.RestartPolicy},
		Status: pod.Status,
	})
	k.Must(err)
	dir := tools.In("internal", "core", "instance", "testdata")
	k.Must(os.WriteFile(filepath.Join(dir, pod.Name+".yaml"), text, 0o644))
}

var _ = Describe("A real kubelet", func() {
	It("reports each way that a pod ends so that the work's own end can be told from the rest", func() {
		const never, onFailure = corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure
		deadline := barePod("deadline", never, stopsWith0)
		deadline.Spec.ActiveDeadlineSeconds = ptr.To[int64](8)
		rejected := barePod("rejected", never, "true")
		rejected.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("1000")}
		initFails := barePod("init-fails", never, "echo no schema; exit 2", "true")
		initFails.Spec.InitContainers = initFails.Spec.Containers[:1]
		initFails.Spec.Containers = initFails.Spec.Containers[1:]
		pods := []*corev1.Pod{
			deadline, rejected, initFails,
			barePod("succeeds", never, "sleep 2"),
			barePod("succeeds-then-deleted", never, "sleep 2"),
			barePod("fails", never, "sleep 2; echo first; echo last words; exit 3"),
			barePod("crashes", onFailure, "sleep 2; echo crashed; exit 1"),
			barePod("evicted-exits-0", never, stopsWith0),
			barePod("deleted-exits-0", never, stopsWith0),
			barePod("deleted-exits-1", onFailure, stopsWith1),
			barePod("sandbox-dies-exits-0", never, fmt.Sprintf(stopsSlowlyWith, 0)),
			barePod("sandbox-dies-exits-1", never, fmt.Sprintf(stopsSlowlyWith, 1)),
			barePod("sandbox-dies-restarts", onFailure, stopsWith1, stopsWith1, stopsWith0, "sleep 9999"),
			barePod("reboot", never, stopsWith0),
			barePod("reboot-restarts", onFailure, stopsWith1, stopsWith1),
		}
		for _, pod := range pods {
			k.Make(pod)
			DeferCleanup(func() { kit.Edit(k, pod, func(pod *corev1.Pod) { pod.Finalizers = nil }) })
		}
		see := func(name string, want instance.Verdict) {
			GinkgoHelper()
			pod := kit.Await(k, name, hasEnded)
			record(pod)
			Expect(instance.Judge(pod)).To(Equal(want), "%s: %+v", name, pod.Status)
		}
		seeRestart := func(name string, want instance.Verdict, until func(Gomega, *corev1.Pod)) {
			GinkgoHelper()
			pod := kit.Await(k, name, until)
			record(pod)
			verdict, _ := instance.JudgeRestart(pod)
			Expect(verdict).To(Equal(want), "%s: %+v", name, pod.Status)
		}
		see("succeeds", instance.Succeeded)
		see("fails", instance.Failed)
		see("init-fails", instance.Failed)
		see("rejected", instance.Interrupted)
		see("deadline", instance.Failed)
		seeRestart("crashes", instance.Failed, hasCrashedAgain)

		k.Must(k.Client.SubResource("eviction").Create(ctx, k.Pod("evicted-exits-0"), &policyv1.Eviction{}))
		k.Delete(k.Pod("deleted-exits-0"), k.Pod("deleted-exits-1"), kit.Await(k, "succeeds-then-deleted", hasEnded))
		for _, name := range []string{"sandbox-dies-exits-0", "sandbox-dies-exits-1", "sandbox-dies-restarts"} {
			killSandbox(node2, k.Pod(name).Name)
		}
		see("evicted-exits-0", instance.Interrupted)
		see("deleted-exits-0", instance.Interrupted)
		see("deleted-exits-1", instance.Interrupted)
		see("sandbox-dies-exits-0", instance.Interrupted)
		see("sandbox-dies-exits-1", instance.Interrupted)
		seeRestart("sandbox-dies-restarts", instance.Interrupted, runsAgain)
		see("succeeds-then-deleted", instance.Succeeded)

		k.Pod("reboot")
		k.Pod("reboot-restarts")
		reboot(node2)
		see("reboot", instance.Interrupted)
		seeRestart("reboot-restarts", instance.Interrupted, runsAgain)
	})
})

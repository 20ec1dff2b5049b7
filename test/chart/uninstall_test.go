package chart

import (
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
	"berth.dev/berth/test/tools"
)

// No pod of the chart runs in this cluster, as if its image could not. The manager and the agents run in the test,
// and lose their rights with the release.
func TestUninstall(t *testing.T) {
	g := NewWithT(t)
	cluster, err := sim.Start()
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { g.Expect(cluster.Stop()).To(Succeed()) }()
	// Of the kustomize install, only the namespace and the CRDs stay.
	out, err := cluster.Kubectl("", "delete", "-f", tools.In("config", "default", "berth.yaml"),
		"-f", tools.In("config", "rbac", "agent.yaml"), "-f", tools.In("config", "rbac", "manager.yaml"))
	g.Expect(err).NotTo(HaveOccurred(), out)
	helm := func(g Gomega, args ...string) {
		cmd := exec.Command(tools.Path("helm"), append(args, "--kubeconfig", cluster.Kubeconfig, "-n", sim.Namespace)...)
		cmd.Env = append(os.Environ(), "HOME="+t.TempDir())
		out, err := cmd.CombinedOutput()
		g.Expect(err).NotTo(HaveOccurred(), string(out))
	}
	install := func(g Gomega, chart string) {
		helm(g, "install", "berth", chart, "--set=crds.install=false")
	}

	t.Run("lets a pod that a move has stopped start again", func(t *testing.T) {
		g := NewWithT(t)
		install(g, withValues(t, read(g, "testdata", "values-f7ef1d7.yaml")))
		helm(g, "upgrade", "berth", tools.In("charts", "berth"), "--reuse-values")
		manager := cluster.Manager(sim.Quick, nil)
		manager.Start()
		defer manager.Stop()
		w := cluster.NewWorld(g, "shop").Open(sim.Disks{"/mnt/p1": 100, "/mnt/p2": 100})
		w.Make(w.NewStatefulSet("web", 1, w.NewClaim("data", "10Mi")))
		stopped := w.Pod("web-0")
		// A file that is open for writing holds the move in its last pass.
		log, err := os.Create(w.Dir("data-web-0") + "/log")
		w.Must(err)
		defer func() { w.Must(log.Close()) }()
		ask := &berth.MoveOperation{Namespace: w.Namespace, Claims: []string{"data-web-0"}}
		w.Make(&berth.VolumeOperation{
			ObjectMeta: metav1.ObjectMeta{Name: "move"}, Spec: berth.VolumeOperationSpec{Move: ask},
		})
		kit.Await(w.Kit, "/move", func(g Gomega, op *berth.VolumeOperation) {
			g.Expect(operation.Message(op)).To(ContainSubstring("is still open for writing"))
		})

		helm(g, "uninstall", "berth")
		manager.Stop()
		w.Nodes[0].Agent.Stop()
		w.AwaitGone(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "berth-manager"}})
		g.Expect(w.Pod("web-0").UID).NotTo(Equal(stopped.UID))
		g.Expect(w.Claim("data-web-0").Labels).NotTo(HaveKey(berth.LabelMoving))
		g.Expect(w.PV("data-web-0").Annotations).NotTo(HaveKey(berth.AnnotationLeaving))
	})

	install(g, tools.In("charts", "berth"))

	t.Run("waits three minutes for a manager that answers and never settles", func(t *testing.T) {
		g := NewWithT(t)
		job := only[batchv1.Job](g, renderDir(g, tools.In("charts", "berth"), "-n", sim.Namespace), "Job")
		hook := &job
		hook.Annotations[operation.UninstallAnnotation] = "Waiting for the agent"
		complete := func(after time.Duration) error {
			done, at := hook.DeepCopy(), metav1.NewTime(hook.CreationTimestamp.Add(after))
			done.Status.StartTime, done.Status.CompletionTime = &hook.CreationTimestamp, &at
			for _, kind := range []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete} {
				done.Status.Conditions = append(done.Status.Conditions, batchv1.JobCondition{Type: kind, Status: "True"})
			}
			return cluster.Client.Status().Patch(t.Context(), done, client.MergeFrom(hook), client.DryRunAll)
		}
		// The Job controller would complete it before the policy has loaded.
		hook.Spec.ManagedBy = new("example.com/test")
		g.Expect(cluster.Client.Create(t.Context(), hook)).To(Succeed())
		g.Eventually(complete, "30s").WithArguments(2 * time.Minute).Should(MatchError(ContainSubstring("Berth is ending")))
		g.Expect(complete(4 * time.Minute)).To(Succeed())
	})

	t.Run("ends with no manager, and leaves no hook behind", func(t *testing.T) {
		g := NewWithT(t)
		helm(g, "uninstall", "berth", "--timeout=2m")
		g.Expect(cluster.Kubectl("", "get", "jobs,deployments,validatingadmissionpolicies", "-n", sim.Namespace, "-o=name")).
			To(Equal("validatingadmissionpolicy.admissionregistration.k8s.io/berth-moving-claim\n"))
	})
}

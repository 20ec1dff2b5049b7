package integration

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
	"berth.dev/berth/test/tools"
)

var specSeed = flag.Uint64("spec-seed", 1, "the seed of the random specs")

const (
	randomTasks      = 80
	managerMebibytes = 200
)

// extremeNumbers lie on both sides of each limit.
var extremeNumbers = map[string][]any{
	"int32":    {int64(0), int64(-1), int64(math.MaxInt32), int64(math.MinInt32), int64(9999999999)},
	"int64":    {int64(0), int64(-1), int64(9e18), int64(-9e18), int64(math.MaxInt64), 1e30},
	"port":     {int64(0), int64(math.MaxInt32), int64(9999999999), "http"},
	"quantity": {"0", "-1", "1n", "16Pi", "9Ei", "9e99", "1e-99", "1e999999999", "1e1.5", int64(math.MaxInt64)},
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// extremeShapes are valid, and cost much for their size.
var extremeShapes = []func(*rand.Rand, *kit.Spec){
	func(_ *rand.Rand, s *kit.Spec) { kit.SetCPU("1000")(s) },
	func(_ *rand.Rand, s *kit.Spec) { kit.SetImage(kit.MissingImage)(s) },
	func(r *rand.Rand, s *kit.Spec) {
		for i := range s.Volumes {
			// No two are alike, so that no cache hides their cost.
			tail := fmt.Sprint("|", r.Uint32())
			s.Volumes[i].DiskPath = &berth.DiskPathFilter{
				MatchRegex:   oneOf(r, "(?:.*){300}", ".{1,450}") + tail,
				ExcludeRegex: oneOf(r, `\pL{12}`, "x{900}") + tail,
			}
		}
	},
	func(r *rand.Rand, s *kit.Spec) {
		for i := range s.Volumes {
			text := fmt.Sprintf("(%0248d){1000}", r.Uint64())
			s.Volumes[i].DiskPath = &berth.DiskPathFilter{MatchRegex: text, ExcludeRegex: text}
		}
	},
	func(r *rand.Rand, s *kit.Spec) {
		requirement := metav1.LabelSelectorRequirement{Key: "k", Operator: metav1.LabelSelectorOpNotIn}
		for i := range oneOf(r, 200, 200, 5000) {
			requirement.Values = append(requirement.Values, fmt.Sprint("v", i))
		}
		s.Volumes[0].DiskSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{requirement}}
	},
	func(r *rand.Rand, s *kit.Spec) {
		s.Template.Annotations = map[string]string{"large": strings.Repeat("x", oneOf(r, 200_000, 200_000, 900_000))}
	},
	func(r *rand.Rand, s *kit.Spec) {
		tolerateAll := []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		s.Template.Spec.Tolerations = slices.Repeat(tolerateAll, oneOf(r, 2000, 2000, 20_000))
	},
}

func randomTask(random *rand.Rand, name string, root crdSchema) *unstructured.Unstructured {
	task := w.Task(name).With(func(s *kit.Spec) { s.Retention.WhenDeleted = berth.Delete })
	for i := range oneOf(random, 1, 2, berth.MaxVolumesPerPod) {
		task.Volume(fmt.Sprint("v", i), oneOf(random, "5Mi", "5Mi", "30Mi"), berth.DiskPath)
	}
	task.Replicas(oneOf[int32](random, 0, 1, 1, 3, 200, berth.MaxReplicas))
	for range random.IntN(3) {
		oneOf(random, extremeShapes...)(random, &task.Spec)
	}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(task.StatefulTask)
	w.Must(err)
	fields := numericFields(root.Properties["spec"], "spec")
	for range oneOf(random, 0, 0, 1, 2) {
		// Berth's own fields are few beside the template's, and would seldom be drawn.
		own := slices.DeleteFunc(slices.Clone(fields), func(f numericField) bool { return f.path[1] == "template" })
		field := oneOf(random, oneOf(random, fields, own)...)
		setField(object, root, field.path, oneOf(random, extremeNumbers[field.kind()]...))
	}
	raw := &unstructured.Unstructured{Object: object}
	raw.SetGroupVersionKind(berth.GroupVersion.WithKind("StatefulTask"))
	return raw
}

// deleteRunning frees the room that tasks have taken, so that later ones get as far as pods too.
func deleteRunning(except string) {
	var tasks berth.StatefulTaskList
	w.Must(w.Cache.List(w.Ctx, &tasks, client.InNamespace(w.Namespace)))
	for _, t := range tasks.Items {
		if t.Status.Replicas > 0 && t.Name != except {
			w.Delete(&t)
		}
	}
}

var _ = It("Random and extreme specs leave a bystander running, and the manager small", heavy, func() {
	w.Patience = heavyPatience
	program := filepath.Join(GinkgoT().TempDir(), "berth")
	out, err := exec.Command("go", "-C", tools.Root(), "build", "-ldflags=-s -w", "-o", program, ".").CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s", out)
	manager.Stop()
	var process *sim.Binary
	start := func() {
		process, err = cluster.StartBinary(program, "--leader-elect=false", "--labels=team=storage")
		w.Must(err)
	}
	start()
	DeferCleanup(func() { process.Stop() })
	expectSmall := func() float64 {
		peak, err := process.PeakMebibytes()
		w.Must(err)
		Expect(peak).To(BeNumerically("<", managerMebibytes), "the manager's peak memory in MiB, with seed %d", *specSeed)
		return peak
	}
	// The bystanders have Mount disks to themselves: to lose a fair race for room is no harm.
	w.Open(sim.Disks{"/mnt/p": 100, "/mnt/m1": 10, "/mnt/m2": 10, "/mnt/m3": 10})
	bystander := func(name string) *kit.Task { return w.Task(name).Volume("data", "1Mi", berth.DiskMount).Run() }
	first, pod := bystander("before"), w.Pod("before-0")
	// Only this spec runs the program itself, with its flags.
	Expect(pod.Labels).To(HaveKeyWithValue("team", "storage"))
	Expect(w.Claim("before-0.data").Labels).To(HaveKeyWithValue("team", "storage"))

	random, root, stored := rand.New(rand.NewPCG(*specSeed, 0)), taskSchema(), 0
	for i := range randomTasks {
		err := w.Client.Create(w.Ctx, randomTask(random, fmt.Sprint("t", i), root))
		Expect(err).To(Or(Succeed(), MatchError(apierrors.IsInvalid, "invalid")))
		if err == nil {
			stored++
		}
		if i%8 == 7 {
			deleteRunning(first.Name)
		}
		expectSmall()
	}
	Expect(stored).To(BeNumerically(">=", randomTasks/3), "too few specs were valid to prove anything")
	bystander("after")

	By("giving every task a status")
	w.Soon(func(g Gomega) {
		var tasks berth.StatefulTaskList
		g.Expect(w.Cache.List(w.Ctx, &tasks, client.InNamespace(w.Namespace))).To(Succeed())
		var silent []string
		for _, t := range tasks.Items {
			if len(t.Status.Conditions) == 0 {
				silent = append(silent, t.Name)
			}
		}
		g.Expect(silent).To(BeEmpty())
	})
	AddReportEntry("tasks stored", stored)
	AddReportEntry("the manager's peak MiB", expectSmall())

	By("restarting the manager on them")
	process.Stop()
	start()
	bystander("restarted")
	first.Await(berth.ReasonReady)
	Expect(w.Pod("before-0").UID).To(Equal(pod.UID))
	expectSmall()
})

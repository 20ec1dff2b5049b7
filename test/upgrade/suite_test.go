//go:build lab

package upgrade

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/internal/cli"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/lab"
	"berth.dev/berth/test/tools"
)

var release = flag.String("release", lastRelease, "the release to start from")

var (
	ctx = context.Background()
	l   *lab.Lab
	k   *kit.Kit
)

func TestMain(m *testing.M) {
	lab.RunRole()
	signal.Ignore(syscall.SIGPIPE)
	os.Exit(m.Run())
}

func TestUpgrade(t *testing.T) {
	log.SetLogger(logr.Discard())
	RegisterFailHandler(Fail)
	RunSpecs(t, "Upgrade from "+*release)
}

var _ = BeforeSuite(func() {
	l = lab.Open(GinkgoWriter)
	Expect(l.Running()).To(BeFalse(), "the upgrade needs a lab with nothing installed; make lab-down removes this one")
	DeferCleanup(l.Down)
	Expect(l.Up(ctx)).To(Succeed())
	config, err := l.Config()
	Expect(err).NotTo(HaveOccurred())
	c, err := client.New(config, client.Options{Scheme: kit.Scheme()})
	Expect(err).NotTo(HaveOccurred())
	k = &kit.Kit{
		Gomega: Default, Client: c, Ctx: ctx, Namespace: namespace, Pool: "local", Kubeconfig: l.Kubeconfig(),
		Patience: 90 * time.Second, Poll: 200 * time.Millisecond,
	}
	k.Make(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
	kit.Await[corev1.ServiceAccount](k, "default")
})

var _ = JustAfterEach(func() {
	if !CurrentSpecReport().Failed() {
		return
	}
	for _, args := range []string{
		"get pods,pvc,statefultasks,volumeoperations -o wide -A",
		"get events -A --field-selector type=Warning",
		"logs -n berth-system -l app.kubernetes.io/name=berth --tail=10 --prefix",
	} {
		out, _ := l.Kubectl(ctx, strings.Fields(args)...)
		GinkgoWriter.Println(out)
	}
})

// inRelease is a path in what hack/build-release made.
func inRelease(path string) string { return tools.In(".tools", "berth-"+*release, path) }

// plugin is the path of a build of kubectl berth.
type plugin string

var newPlugin = plugin(tools.In("dist", "kubectl-berth"))

func oldPlugin() plugin { return plugin(inRelease("dist/kubectl-berth")) }

// answer returns a command's standard output, and whether the answer was yes. Any other end is a failure.
func (p plugin) answer(args ...string) (out string, yes bool) {
	GinkgoHelper()
	var complaints bytes.Buffer
	flags := []string{"--kubeconfig", l.Kubeconfig(), "--cache-dir", l.Dir + "/cache"}
	cmd := exec.Command(string(p), slices.Concat(args, flags)...)
	cmd.Stderr = &complaints
	text, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != cli.ExitNo {
		Expect(err).NotTo(HaveOccurred(), "%s %s: %s", p, args, &complaints)
	}
	return string(text), err == nil
}

// do runs a command in the workloads' namespace, and asserts that it worked.
func (p plugin) do(args ...string) {
	GinkgoHelper()
	out, yes := p.answer(append(args, "-n", namespace)...)
	Expect(yes).To(BeTrue(), "%s %s: %s", p, args, out)
}

func (p plugin) listing(name string) string {
	GinkgoHelper()
	out, _ := p.answer(slices.Concat(listings[name], []string{"-o", "json"})...)
	return out
}

func kubectl(args ...string) string {
	GinkgoHelper()
	out, err := l.Kubectl(ctx, append([]string{"--namespace", namespace}, args...)...)
	Expect(err).NotTo(HaveOccurred())
	return out
}

// in runs a script in a pod, once that is ready.
func in(pod, script string) string {
	GinkgoHelper()
	k.Pod(pod)
	return kubectl("exec", pod, "--", "sh", "-ec", script)
}

// on runs a script on a node.
func on(node, script string) string {
	GinkgoHelper()
	out, err := l.Node(node).Run(ctx, script)
	Expect(err).NotTo(HaveOccurred())
	return out
}

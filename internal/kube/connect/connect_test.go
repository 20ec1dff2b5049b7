package connect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

const kubeconfig = `
current-context: one
contexts:
- {name: one, context: {cluster: one, user: one, namespace: first}}
- {name: two, context: {cluster: two, user: two}}
clusters:
- {name: one, cluster: {server: "https://127.0.0.1:1"}}
- {name: two, cluster: {server: "https://127.0.0.1:2"}}
users:
- {name: one, user: {token: one}}
- {name: two, user: {token: two}}
`

// both binds Berth's flags, and those of kubectl's own library.
func both() (ours *Flags, theirs *genericclioptions.ConfigFlags, ourSet, theirSet *pflag.FlagSet) {
	ourSet, theirSet = pflag.NewFlagSet("", pflag.ContinueOnError), pflag.NewFlagSet("", pflag.ContinueOnError)
	theirs = genericclioptions.NewConfigFlags(true)
	theirs.AddFlags(theirSet)
	return Bind(ourSet), theirs, ourSet, theirSet
}

func TestTheFlagsAreKubectls(t *testing.T) {
	shapes := func(set *pflag.FlagSet) (all []string) {
		set.VisitAll(func(f *pflag.Flag) { all = append(all, f.Name+" "+f.Shorthand+" "+f.Value.Type()+" "+f.NoOptDefVal) })
		return all
	}
	_, _, ours, theirs := both()
	NewWithT(t).Expect(shapes(ours)).To(And(Equal(shapes(theirs)), ContainElement("namespace n string ")))
}

func TestTheyFindWhatKubectlFinds(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"config": kubeconfig, "other": strings.ReplaceAll(kubeconfig, ":1", ":3")} {
		NewWithT(t).Expect(os.WriteFile(name, []byte(text), 0o600)).To(Succeed())
	}
	t.Setenv("KUBECONFIG", "config")
	for _, line := range []string{
		"", "--kubeconfig other", "--context two", "--cluster two --user two", "-n second", "--cache-dir cache",
		"-s https://127.0.0.1:4 --token four --insecure-skip-tls-verify", "--request-timeout 3s --disable-compression",
		"--as a --as-uid 1 --as-group b --as-group c --as-user-extra k=v=w --as-user-extra k=x --as-user-extra bare",
		"--certificate-authority other --tls-server-name name --client-certificate other --client-key other",
	} {
		t.Run(line, func(t *testing.T) {
			g := NewWithT(t)
			ours, theirs, ourSet, theirSet := both()
			g.Expect(ourSet.Parse(strings.Fields(line))).To(Succeed())
			g.Expect(theirSet.Parse(strings.Fields(line))).To(Succeed())
			config, err := theirs.ToRESTConfig()
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(ours.Config()).To(Equal(config))

			wanted, wantNamed, err := theirs.ToRawKubeConfigLoader().Namespace()
			g.Expect(err).NotTo(HaveOccurred())
			namespace, named, err := ours.Namespace()
			g.Expect(namespace, err).To(Equal(wanted))
			g.Expect(named).To(Equal(wantNamed))
			g.Expect(ours.NamespaceFlag()).To(Equal(*theirs.Namespace))
		})
	}
}

func TestAMissingFileIsNamed(t *testing.T) {
	g, missing := NewWithT(t), filepath.Join(t.TempDir(), "missing")
	flags, _, set, _ := both()
	g.Expect(set.Set("kubeconfig", missing)).To(Succeed())
	g.Expect(flags.Config()).Error().To(MatchError(ContainSubstring(missing)))
}

func TestAPipedKubeconfigAnswersEveryQuestion(t *testing.T) {
	g := NewWithT(t)
	out, in, err := os.Pipe()
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(out.Close()).To(Succeed()) })
	g.Expect(in.WriteString(kubeconfig)).To(Equal(len(kubeconfig)))
	g.Expect(in.Close()).To(Succeed())
	flags, _, set, _ := both()
	g.Expect(set.Set("kubeconfig", fmt.Sprint("/dev/fd/", out.Fd()))).To(Succeed())
	for range 2 {
		g.Expect(flags.Config()).To(HaveField("Host", "https://127.0.0.1:1"))
		namespace, _, err := flags.Namespace()
		g.Expect(namespace, err).To(Equal("first"))
	}
}

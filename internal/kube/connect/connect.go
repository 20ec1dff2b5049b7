// Package connect finds the cluster by kubectl's flags. The cli-runtime module does the same, but links all of
// kustomize into an agent that runs on every node.
package connect

import (
	"strings"
	"sync"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Flags hold what a command line says about the cluster.
type Flags struct {
	path      string
	extras    []string
	overrides clientcmd.ConfigOverrides
	// loader reads the kubeconfig once, so that the cluster and the namespace belong together. It may be a pipe.
	loader func() clientcmd.ClientConfig
}

// Bind adds kubectl's flags to a set.
func Bind(set *pflag.FlagSet) *Flags {
	f := &Flags{overrides: clientcmd.ConfigOverrides{ClusterDefaults: clientcmd.ClusterDefaults}}
	f.loader = sync.OnceValue(f.newLoader)
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.AuthOverrideFlags.Username.LongName, names.AuthOverrideFlags.Password.LongName = "", ""
	clientcmd.BindOverrideFlags(&f.overrides, set, names)
	set.StringVar(&f.path, "kubeconfig", "", "Path to the kubeconfig file")
	set.StringArrayVar(&f.extras, "as-user-extra", nil, "A key=value of the user to impersonate; may be repeated")
	set.String("cache-dir", "", "Accepted as in kubectl; nothing is cached")
	return f
}

func (f *Flags) newLoader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.DefaultClientConfig = f.path, &clientcmd.DefaultClientConfig
	overrides, extras := f.overrides, map[string][]string{}
	for _, extra := range f.extras {
		if key, value, isPair := strings.Cut(extra, "="); isPair {
			extras[key] = append(extras[key], value)
			overrides.AuthInfo.ImpersonateUserExtra = extras
		}
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides)
}

// Config says where the cluster is, and who calls it.
func (f *Flags) Config() (*rest.Config, error) { return f.loader().ClientConfig() }

// Namespace is the one to work in, and whether the command line named it.
func (f *Flags) Namespace() (namespace string, named bool, err error) { return f.loader().Namespace() }

// NamespaceFlag is --namespace itself, for a command that needs no cluster.
func (f *Flags) NamespaceFlag() string { return f.overrides.Context.Namespace }

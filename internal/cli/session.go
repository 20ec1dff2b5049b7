package cli

import (
	"bufio"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/kube/view"
)

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.disks(), a.volumes(), a.explain(), a.audit(), a.restore(), a.purge(), a.replace(), a.forget(), a.cordon(true), a.cordon(false), a.convert(),
	}
}

// session is a command's connection to a cluster. It has no cache.
type session struct {
	*app
	client.Client
	view      *view.View
	namespace string
	// named says that the namespace was given on the command line.
	named bool
}

func (a *app) connect() (*session, error) {
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	s := &session{app: a}
	if s.Client, err = client.New(config, client.Options{Scheme: view.Scheme()}); err != nil {
		return nil, err
	}
	s.view = view.New(s.Client)
	s.namespace, s.named, err = a.kube.ToRawKubeConfigLoader().Namespace()
	return s, err
}

// covers reports whether a command that spans namespaces includes this one.
func (s *session) covers(namespace string) bool { return !s.named || namespace == s.namespace }

// connected makes a command of a function that needs a cluster.
func (a *app) connected(run func(context.Context, *session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := a.connect()
		if err == nil {
			err = run(cmd.Context(), s, args)
		}
		if meta.IsNoMatchError(err) {
			return fmt.Errorf("this cluster does not have Berth's kinds; install the chart: %w", err)
		}
		return err
	}
}

// confirm asks before something that cannot be undone. Anything but a yes is a no.
func (a *app) confirm(yes bool, question string) error {
	if yes {
		return nil
	}
	a.printf("%s [y/N] ", question)
	answer, _ := bufio.NewReader(a.In).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		a.warnf("Nothing was changed. Answer y, or pass --yes.")
		return errNo
	}
	return nil
}

// editLedger changes a ledger by compare-and-swap, so change must check again what it relies on.
func (s *session) editLedger(ctx context.Context, node string, change func(*inventory.Inventory) error) error {
	backoff := retry.DefaultBackoff
	backoff.Steps, backoff.Factor = 12, 1.5
	return retry.RetryOnConflict(backoff, func() error {
		var l berth.DiskLedger
		if err := s.Get(ctx, client.ObjectKey{Name: node}, &l); err != nil {
			return err
		}
		if !l.Authentic() {
			return fmt.Errorf("the ledger of %s is new or restored, and the manager has not taken it up yet", node)
		}
		if err := change(inventory.Of(&l)); err != nil {
			return err
		}
		return s.Update(ctx, &l)
	})
}

// findDisks picks a node's disks by ID or path.
func findDisks(inv *inventory.Inventory, name string) ([]berth.DiskStatus, error) {
	found := slices.DeleteFunc(slices.Clone(inv.Ledger.Status.Disks), func(d berth.DiskStatus) bool { return d.ID == "" || (d.ID != name && d.Path != path.Clean(name)) })
	if len(found) == 0 {
		return nil, fmt.Errorf("%s has no disk %s; see kubectl berth disks", inv.Node.Name, name)
	}
	return found, nil
}

package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers"
	"berth.dev/berth/controllers/view"
	"berth.dev/berth/internal/claims"
	"berth.dev/berth/internal/inventory"
	"berth.dev/berth/internal/volumes"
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
	if s.Client, err = client.New(config, client.Options{Scheme: controllers.Scheme()}); err != nil {
		return nil, err
	}
	s.view = view.New(s.Client)
	s.namespace, s.named, err = a.kube.ToRawKubeConfigLoader().Namespace()
	return s, err
}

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

// snapshot is every object that has a say in where volumes are.
type snapshot struct {
	fleet  []view.Machine
	pvs    map[berth.VolumeID][]*corev1.PersistentVolume
	claims map[types.UID]*corev1.PersistentVolumeClaim
	// users holds the pods that name each claim, by namespace and name.
	users map[string][]*corev1.Pod
}

func (s *session) snapshot(ctx context.Context) (*snapshot, error) {
	fleet, err := s.view.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	var pvs corev1.PersistentVolumeList
	var all corev1.PersistentVolumeClaimList
	var pods corev1.PodList
	if err := errors.Join(s.List(ctx, &pvs), s.List(ctx, &all), s.List(ctx, &pods)); err != nil {
		return nil, err
	}
	snap := &snapshot{fleet, map[berth.VolumeID][]*corev1.PersistentVolume{}, map[types.UID]*corev1.PersistentVolumeClaim{}, map[string][]*corev1.Pod{}}
	for _, pv := range view.Pointers(pvs.Items) {
		if at, ours := volumes.Locate(pv); ours {
			snap.pvs[at.ID] = append(snap.pvs[at.ID], pv)
		}
	}
	for _, c := range view.Pointers(all.Items) {
		snap.claims[c.UID] = c
	}
	for _, pod := range view.Pointers(pods.Items) {
		for _, name := range claims.Of(pod) {
			snap.users[pod.Namespace+"/"+name] = append(snap.users[pod.Namespace+"/"+name], pod)
		}
	}
	return snap, nil
}

// findDisks picks a node's disks by ID or path.
func findDisks(inv *inventory.Inventory, name string) ([]berth.DiskStatus, error) {
	found := slices.DeleteFunc(slices.Clone(inv.Ledger.Status.Disks), func(d berth.DiskStatus) bool { return d.ID == "" || (d.ID != name && d.Path != name) })
	if len(found) == 0 {
		return nil, fmt.Errorf("%s has no disk %s; see kubectl berth disks", inv.Node.Name, name)
	}
	return found, nil
}

// completing offers names from the cluster for a command's arguments.
func (a *app) completing(names func(context.Context, *session, []string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		s, err := a.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return names(cmd.Context(), s, args), cobra.ShellCompDirectiveNoFileComp
	}
}

func nodesThenDisks(ctx context.Context, s *session, args []string) (names []string) {
	fleet, _ := s.view.Fleet(ctx)
	for _, m := range fleet {
		if len(args) == 0 {
			names = append(names, m.Node.Name)
		} else if len(args) == 1 && args[0] == m.Node.Name {
			for _, d := range m.Node.Disks {
				names = append(names, safe(d.Path))
			}
		}
	}
	return names
}

func taskNames(ctx context.Context, s *session, args []string) (names []string) {
	var tasks berth.StatefulTaskList
	if len(args) == 0 && s.List(ctx, &tasks, client.InNamespace(s.namespace)) == nil {
		for _, t := range view.Pointers(tasks.Items) {
			names = append(names, t.Name)
		}
	}
	return names
}

func looseVolumes(ctx context.Context, s *session, _ []string) (ids []string) {
	fleet, _ := s.view.Fleet(ctx)
	for _, m := range fleet {
		for _, v := range m.Ledger.Status.Volumes {
			if _, err := looseIn(m.Inventory, v.ID); err == nil {
				ids = append(ids, string(v.ID))
			}
		}
	}
	return ids
}

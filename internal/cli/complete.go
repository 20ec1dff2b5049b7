package cli

import (
	"context"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/view"
)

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

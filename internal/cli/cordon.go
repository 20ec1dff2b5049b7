package cli

import (
	"context"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
)

func (a *app) cordon(on bool) *cobra.Command {
	verb, short := "cordon", "Keep new volumes off a disk, named by path or ID"
	if !on {
		verb, short = "uncordon", "Let a cordoned disk take new volumes again"
	}
	return &cobra.Command{
		Use: verb + " NODE DISK", Short: short, Args: cobra.ExactArgs(2), ValidArgsFunction: a.completing(nodesThenDisks),
		Example: "  kubectl berth " + verb + " node1 /mnt/data1",
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			cordon := &berth.CordonOperation{Node: berth.NodeName(args[0]), Disk: args[1], Lift: !on}
			if _, err := s.perform(ctx, verb, berth.VolumeOperationSpec{Cordon: cordon}, patience); err != nil {
				return err
			}
			a.printf("%s on %s is %sed\n", safe(args[1]), safe(args[0]), verb)
			return nil
		}),
	}
}

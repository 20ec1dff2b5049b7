package cli

import (
	"context"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
)

func (a *app) relocate() *cobra.Command {
	var o moveOptions
	var yes bool
	cmd := &cobra.Command{
		Use: "relocate NODE [DISK]", Short: "Follow disks that are now in NODE, or at another of its paths",
		Long: "Point claims at the place where their disk is now. NODE and DISK name that new place.\n" +
			"Nothing is copied, and the claims stay as they are.",
		Example: "  kubectl berth relocate node2\n  kubectl berth relocate node1 /mnt/data3",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completing(nodesThenDisks),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			return s.relocate(ctx, nodeDisks(args), o, yes)
		}),
	}
	o.bind(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (s *session) relocate(ctx context.Context, ask *berth.NodeDisks, o moveOptions, yes bool) error {
	c, err := s.forMove(ctx, "")
	if err != nil {
		return err
	}
	strays, err := c.Strays(ask)
	if err != nil && o.dryRun {
		s.printf("It cannot be relocated: %s\n", safe(err.Error()))
		return errNo
	} else if unlessPassing(err) != nil {
		return err
	}
	for _, stray := range strays {
		if stray.State != berth.Released {
			s.printf("%s: was %s, and is now %s\n", stray.Claim, safe(stray.From.String()), safe(stray.To.String()))
		}
	}
	const question = "Is this the very disk, and not a copy of one that may come back?"
	if err := s.confirm(yes || o.dryRun, question); err != nil {
		return err
	}
	return s.start(ctx, "relocate", berth.VolumeOperationSpec{Relocate: ask}, o)
}

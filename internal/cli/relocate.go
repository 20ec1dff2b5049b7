package cli

import (
	"context"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
)

func (a *app) relocate() *cobra.Command {
	var o moveOptions
	cmd := &cobra.Command{
		Use: "relocate NODE [DISK]", Short: "Follow disks that are now in NODE, or at another of its paths",
		Long: "Point claims at the place where their disk is now. NODE and DISK name that new place.\n" +
			"Nothing is copied, and the claims stay as they are.",
		Example: "  kubectl berth relocate node2\n  kubectl berth relocate node1 /mnt/data3",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completing(nodesThenDisks),
		RunE: a.connected(o.relocate),
	}
	o.bind(cmd)
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	return cmd
}

func (o *moveOptions) relocate(ctx context.Context, s *session, args []string) error {
	ask := nodeDisks(args)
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
	if o.dryRun {
		return nil
	}
	if err := s.confirm("Is this the very disk, and not a copy of one that may come back?"); err != nil {
		return err
	}
	return o.start(ctx, s, "relocate", berth.VolumeOperationSpec{Relocate: ask})
}

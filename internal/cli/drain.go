package cli

import (
	"context"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/operation"
)

// nodeDisks reads the arguments NODE [DISK].
func nodeDisks(args []string) *berth.NodeDisks {
	disks := &berth.NodeDisks{Node: berth.NodeName(args[0])}
	if len(args) > 1 {
		disks.Disk = args[1]
	}
	return disks
}

func (a *app) drain() *cobra.Command {
	var o moveOptions
	cmd := &cobra.Command{
		Use: "drain NODE [DISK]", Short: "Cordon a node's disks, or one, and move every volume off them",
		Example: "  kubectl berth drain node1\n  kubectl berth drain node1 /mnt/nvme1 --dry-run",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completing(nodesThenDisks),
		RunE: a.connected(o.drain),
	}
	o.bind(cmd)
	return cmd
}

func (o *moveOptions) drain(ctx context.Context, s *session, args []string) error {
	ask := nodeDisks(args)
	c, err := s.forMove(ctx, "")
	if err != nil {
		return err
	}
	plan, err := c.PlanDrain(ask)
	if err != nil {
		return err
	}
	for _, planned := range plan.Moves {
		s.describeRoute(planned.Route)
	}
	for _, p := range plan.Snapshots {
		s.printf("%s (%s): from %s to %s on %s\n", safe(p.From.Holder()), bytesize.Down(p.Bytes),
			safe(p.From.At().String()), safe(p.To.Node.Disks[p.Disk].Path), p.To.Node.Name)
	}
	for _, why := range plan.Stuck {
		s.printf("Cannot move %s\n", safe(why))
	}
	for _, why := range plan.Awaited {
		s.printf("%s\n", safe(why))
	}
	if plan.Waits {
		s.printf("Some volumes are being made or moved, and are planned when that has ended.\n")
	} else if len(plan.Moves)+len(plan.Snapshots)+len(plan.Stuck)+len(plan.Awaited) == 0 {
		s.printf("%s has no volume to move.\n", safe(operation.NameDisks(ask)))
	}
	if o.dryRun && len(plan.Stuck) > 0 {
		return errNo
	}
	return o.start(ctx, s, "drain", berth.VolumeOperationSpec{Drain: ask})
}

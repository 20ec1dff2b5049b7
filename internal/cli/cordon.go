package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/core/inventory"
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
			err := s.editLedger(ctx, args[0], func(inv *inventory.Inventory) error {
				disks, err := findDisks(inv, args[1])
				spec := &inv.Ledger.Spec
				for _, d := range disks {
					if spec.Cordons = slices.DeleteFunc(spec.Cordons, func(id string) bool { return id == d.ID }); on {
						spec.Cordons = append(spec.Cordons, d.ID)
					}
				}
				return err
			})
			if err == nil {
				a.printf("%s on %s is %sed\n", safe(args[1]), safe(args[0]), verb)
			}
			return err
		}),
	}
}

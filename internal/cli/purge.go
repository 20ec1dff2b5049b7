package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
)

func (a *app) purge() *cobra.Command {
	var yes, trash bool
	cmd := &cobra.Command{
		Use: "purge (ID... | --trash)", Short: "Erase trashed or orphaned volumes now", ValidArgsFunction: a.completing(looseVolumes),
		Example: "  kubectl berth purge v-0123456789abcdef0123\n  kubectl berth purge --trash -n shop",
		RunE: a.connected(func(ctx context.Context, s *session, ids []string) error {
			if trash == (len(ids) > 0) {
				return errors.New("name volumes by ID, as kubectl berth volumes lists them, or pass --trash")
			}
			snap, err := s.snapshot(ctx)
			if err != nil {
				return err
			}
			rows := snap.volumeRows()
			for _, r := range rows {
				// An orphan may be all that is left of a lost cluster, so each must be named.
				if trash && r.EraseAt != nil && s.covers(r.Claim.Namespace) {
					ids = append(ids, string(r.ID))
				}
			}
			found, err := snap.findLoose(ids)
			if err != nil {
				return err
			}
			rows = slices.DeleteFunc(rows, func(r volumeRow) bool { return !slices.Contains(ids, string(r.ID)) })
			if err := show(a, "", rows, volumeColumns, "The trash is empty."); err != nil || len(found) == 0 {
				return err
			}
			if err := a.confirm(yes, "Erase this data for good?"); err != nil {
				return err
			}
			return s.purge(ctx, found)
		}),
	}
	cmd.Flags().BoolVar(&trash, "trash", false, "all the trash, or that of --namespace; no orphan")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (s *session) purge(ctx context.Context, found []loose) error {
	for _, l := range found {
		l.State, l.Since, l.Release = berth.Released, metav1.Now(), &berth.Release{Action: berth.ActionErase, Cause: berth.CausePurged}
		if err := s.editLedger(ctx, l.node, func(inv *inventory.Inventory) error { return supplant(inv, l.ID, l.Reservation) }); err != nil {
			return err
		}
		s.printf("%s is being erased\n", l.ID)
	}
	return nil
}

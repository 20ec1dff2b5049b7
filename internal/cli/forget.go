package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
)

func (a *app) forget() *cobra.Command {
	cmd := &cobra.Command{
		Use: "forget NODE [DISK]", Short: "Drop the records of a node or disk that is gone for good",
		Long: "Delete the claims, PersistentVolumes and reservations of a node that is not ready, " +
			"or of its missing disks.\n" +
			"No data is erased: should a disk come back, its volumes are orphans.",
		Example:           "  kubectl berth forget node3\n  kubectl berth forget node2 /mnt/nvme2",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completing(nodesThenDisks),
		RunE:              a.connected(forget),
	}
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	return cmd
}

func forget(ctx context.Context, s *session, args []string) error {
	node := args[0]
	var disk *string
	if len(args) > 1 {
		disk = &args[1]
	}
	all, err := s.census(ctx)
	if err != nil {
		return err
	}
	m, err := all.Machine(node)
	if err != nil {
		return err
	}
	ids, err := operation.OutOfReach(m, disk)
	if err != nil {
		return err
	}
	every := &berth.NodeVolumes{Node: berth.NodeName(node), Volumes: ids}
	if err := s.readTasks(ctx, all, berth.VolumeOperationSpec{Forget: every}); err != nil {
		return err
	}
	if err := unlessPassing(all.CheckForget(m, ids)); err != nil {
		return err
	}
	rows := slices.DeleteFunc(all.volumeRows(), func(r volumeRow) bool {
		return r.Node != node || !slices.Contains(ids, r.ID)
	})
	if err := show(s.app, "", rows, volumeColumns, "It holds no volumes."); err != nil {
		return err
	}
	s.offerSpares(all, m, ids)
	if err := s.confirm("Delete these volumes' claims and records, and the pods that hold them?"); err != nil {
		return err
	}
	for batch := range slices.Chunk(ids, berth.MaxVolumesPerOperation) {
		spec := berth.VolumeOperationSpec{Forget: &berth.NodeVolumes{Node: every.Node, Volumes: batch}}
		if _, err := s.perform(ctx, "forget", spec, patience); err != nil {
			return err
		}
	}
	s.printf("%d volumes on %s are forgotten\n", len(ids), node)
	return nil
}

// offerSpares names the copies of the volumes that are in reach elsewhere.
func (s *session) offerSpares(all *census, lost cluster.Machine, ids []berth.VolumeID) {
	forgotten := sets.New[string]()
	for _, id := range ids {
		if r := lost.Reservation(id); r != nil && r.State == berth.Committed {
			forgotten.Insert(r.DataKey())
		}
	}
	for _, m := range all.Fleet {
		var spares []berth.VolumeID
		for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
			if r.AwaitsVerdict() && forgotten.Has(r.DataKey()) {
				spares = append(spares, r.ID)
			}
		}
		for _, o := range m.Orphans {
			ofClaim := o.Claim != nil && o.Claim.UID != "" && forgotten.Has(string(o.Claim.UID))
			if ofClaim || slices.Contains(ids, o.CopiedFrom) {
				spares = append(spares, o.ID)
			}
		}
		for _, id := range slices.DeleteFunc(spares, func(id berth.VolumeID) bool { return !m.InReach(id) }) {
			s.printf("%s on %s is an older copy of one of these, and is kept. To get it back: kubectl berth restore %[1]s\n",
				id, m.Node.Name)
		}
	}
}

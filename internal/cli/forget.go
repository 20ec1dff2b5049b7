package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

func (a *app) forget() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "forget NODE [DISK]", Short: "Drop the records of a node or disk that is gone for good", Args: cobra.RangeArgs(1, 2),
		Long:              "Delete the claims, PersistentVolumes and reservations of a node that is not ready, or of its missing disks.\nNo data is erased: should a disk come back, its volumes are orphans.",
		ValidArgsFunction: a.completing(nodesThenDisks),
		Example:           "  kubectl berth forget node3\n  kubectl berth forget node2 /mnt/nvme2",
		RunE:              a.connected(func(ctx context.Context, s *session, args []string) error { return s.forget(ctx, args, yes) }),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (s *session) forget(ctx context.Context, args []string, yes bool) error {
	snap, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(snap.fleet, func(m cluster.Machine) bool { return m.Node.Name == args[0] })
	if i < 0 {
		return fmt.Errorf("there is no ledger for %s; see kubectl get diskledgers", args[0])
	}
	m := snap.fleet[i]
	gone, orphans, err := goneVolumes(m, args[1:])
	if err != nil {
		return err
	}
	if err := s.checkGivenUp(ctx, snap, gone); err != nil {
		return err
	}
	listed := func(id berth.VolumeID) bool {
		return slices.Contains(orphans, id) || slices.ContainsFunc(gone, func(r berth.Reservation) bool { return r.ID == id })
	}
	if err := show(s.app, "", slices.DeleteFunc(snap.volumeRows(), func(r volumeRow) bool { return !listed(r.ID) }), volumeColumns, "It holds no volumes."); err != nil {
		return err
	}
	if err := s.confirm(yes, "Delete these volumes' claims and records, and the pods that hold them?"); err != nil {
		return err
	}
	// Left in the last report, they would count as orphans for as long as the disk or its agent is away.
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var l berth.DiskLedger
		if err := s.Get(ctx, client.ObjectKeyFromObject(m.Ledger), &l); err != nil {
			return err
		}
		l.Status.Volumes = slices.DeleteFunc(l.Status.Volumes, func(v berth.VolumeStatus) bool { return listed(v.ID) })
		return s.Status().Update(ctx, &l)
	})
	if err != nil {
		return err
	}
	for _, r := range gone {
		if err := s.dropObjects(ctx, snap, r); err != nil {
			return fmt.Errorf("forgetting %s: %w; run this again to go on", r.ID, err)
		}
	}
	err = s.editLedger(ctx, m.Node.Name, func(inv *inventory.Inventory) error {
		spec := &inv.Ledger.Spec
		spec.Reservations = slices.DeleteFunc(spec.Reservations, func(r berth.Reservation) bool { return listed(r.ID) })
		return nil
	})
	if err = client.IgnoreNotFound(err); err == nil {
		s.printf("%d volumes on %s are forgotten\n", len(gone)+len(orphans), m.Node.Name)
	}
	return err
}

// goneVolumes lists the reservations and orphans that are out of reach, and refuses what is in plain sight.
func goneVolumes(m cluster.Machine, named []string) (gone []berth.Reservation, orphans []berth.VolumeID, err error) {
	disks := m.Ledger.Status.Disks
	if len(named) > 0 {
		if disks, err = findDisks(m.Inventory, named[0]); err != nil {
			return nil, nil, err
		}
	}
	outOfReach := func(id berth.VolumeID, disk string) bool {
		i := slices.IndexFunc(disks, func(d berth.DiskStatus) bool { return d.ID == disk })
		if eligible.Lost(m.Object) {
			return i >= 0 || len(named) == 0
		}
		return i >= 0 && (disks[i].State == berth.DiskMissing || m.Report(id).State == berth.VolumeLost)
	}
	for _, r := range m.Ledger.Spec.Reservations {
		if outOfReach(r.ID, r.Disk) {
			gone = append(gone, r)
		}
	}
	for _, o := range m.Orphans {
		if outOfReach(o.ID, o.Disk) {
			orphans = append(orphans, o.ID)
		}
	}
	if len(gone)+len(orphans) == 0 && !eligible.Lost(m.Object) {
		return nil, nil, fmt.Errorf("%s is ready and no volume there is missing, so there is nothing to forget", m.Node.Name)
	}
	return gone, orphans, nil
}

// checkGivenUp refuses the claims of instances that still wait for them: deleted behind its back, a
// task would start an empty member as if it were the old one.
func (s *session) checkGivenUp(ctx context.Context, snap *snapshot, gone []berth.Reservation) error {
	for _, r := range gone {
		c := snap.claims[r.Claim.UID]
		if c == nil || r.Claim.Task == "" || claims.Superseded(c) || c.DeletionTimestamp != nil {
			continue
		}
		t, err := view.Find[berth.StatefulTask](ctx, s, c.Namespace, r.Claim.Task)
		if err != nil {
			return err
		}
		if t != nil && slices.ContainsFunc(t.Status.Instances, func(in berth.InstanceStatus) bool { return in.Index == r.Claim.Index && !in.State.Finished() }) &&
			slices.Contains(volumeNames(t), r.Claim.Volume) {
			return fmt.Errorf("an instance still waits for claim %s; first run: kubectl berth replace -n %s %s %d", r.Claim, c.Namespace, t.Name, r.Claim.Index)
		}
	}
	return nil
}

func (s *session) dropObjects(ctx context.Context, snap *snapshot, r berth.Reservation) error {
	// Under Retain, deleting the claim is no order to erase, should the disk come back meanwhile.
	for _, pv := range snap.pvs[r.ID] {
		err := write.Patch(ctx, s, pv, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if c := snap.claims[r.Claim.UID]; c != nil {
		if err := write.Delete(ctx, s, c); err != nil {
			return err
		}
		for _, pod := range snap.users[r.Claim.String()] {
			if err := write.Delete(ctx, s, pod, client.GracePeriodSeconds(0)); err != nil {
				return err
			}
		}
	}
	for _, pv := range snap.pvs[r.ID] {
		if err := write.Delete(ctx, s, pv); err != nil {
			return err
		}
		// While it is there and bound, the manager would adopt it again.
		err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			left, err := view.Find[corev1.PersistentVolume](ctx, s, "", pv.Name)
			return left == nil, err
		})
		if err != nil {
			return fmt.Errorf("waiting for PersistentVolume %s to go, which needs the manager: %w", pv.Name, err)
		}
	}
	return nil
}

package agent

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/node/disk"
)

// fill makes a move's target, and sees that it is being copied into.
func (v *visit) fill(ctx context.Context, r berth.Reservation, vol *disk.Volume, status *berth.VolumeStatus) error {
	status.State = berth.VolumeFilling
	if last := v.last[r.ID].Copy; last != nil && last.Failure != "" {
		status.Copy = last
		return nil
	}
	if !v.agent.copier.busy(r.ID) {
		if err := v.beginCopy(ctx, r, vol); errors.Is(err, errLater) {
			return err
		} else if err != nil {
			status.Copy = &berth.CopyStatus{To: r.ID, Failure: notice.Clip(err.Error(), 512)}
			return nil
		}
	}
	// A write to a shared block takes a new one first, which a volume near its quota does not have.
	status.Copy = v.agent.copier.fill(r, !v.quotas())
	return nil
}

func (v *visit) beginCopy(ctx context.Context, r berth.Reservation, vol *disk.Volume) (err error) {
	if vol.ID == "" {
		if err := v.checkRoom(r); err != nil {
			return err
		}
	} else if *vol, err = v.disk.Find(vol.ID); err != nil || vol.Content != disk.None {
		// The copy has been sealed since this pass listed the disk.
		return err
	}
	if *vol, err = v.disk.BeginCopy(string(r.ID), recordOf(r)); err != nil || !v.quotas() {
		return err
	}
	return v.disk.PrepareQuota(ctx, *vol)
}

// open lets pods at a move's target. A relocated one may be held by Evict, which keep sees to.
func (v *visit) open(vol *disk.Volume) error {
	if vol.Record.Token == "" {
		return nil
	}
	return v.disk.SetContent(vol, disk.Live)
}

// offer serves a move's source, and closes it if the move says so. It counts as closed on a read-only disk,
// where no folder can be renamed and no pod can write.
func (v *visit) offer(r berth.Reservation, vol *disk.Volume, status *berth.VolumeStatus, closing bool) (err error) {
	token := ""
	if closing {
		if err = v.disk.Offer(vol); err == nil || errors.Is(err, syscall.EROFS) {
			status.State, token, err = berth.VolumeClosed, r.Move.Token, nil
		}
	}
	status.Copy = v.agent.copier.offer(r, token)
	if use := v.agent.meters.use(v.fs.ID, r.ID); use != nil {
		status.Copy.TotalBytes = use.Bytes
	}
	status.Copy.TotalBytes = max(status.Copy.TotalBytes, status.Copy.CoveredBytes)
	if err != nil {
		status.Copy.Failure = notice.Clip(fmt.Sprintf("it cannot be closed: %v", err), 512)
	}
	return err
}

// sweepScratch removes what the copier has left in a folder that no move has.
func (v *visit) sweepScratch(ctx context.Context, r berth.Reservation, vol disk.Volume, state berth.VolumeState) {
	if vol.HasScratch && r.Move == nil && state != berth.VolumeErasing && !v.agent.copier.busy(r.ID) {
		// A failure is logged, and tried again.
		_, _ = v.background(ctx, "sweep "+vol.ID, func(_ context.Context, d *disk.Disk) error {
			return d.RemoveScratch(vol)
		})
	}
}

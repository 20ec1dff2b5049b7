package agent

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/kube/write"
	"berth.dev/berth/internal/node/disk"
)

// release is the only way to an erase.
func (v *visit) release(
	ctx context.Context, r berth.Reservation, vol *disk.Volume, duty lifecycle.Duty,
) (berth.VolumeState, error) {
	if v.agent.copier.busy(r.ID) {
		// Its work has been called off, and asks for a pass when it has ended.
		return cmp.Or(v.last[r.ID].State, berth.VolumeFilling), nil
	}
	if vol.Partial() {
		// It may have been sealed since this pass listed the disk.
		if now, err := v.disk.Find(vol.ID); err != nil || now.Content != disk.None {
			v.agent.kick()
			return berth.VolumeFilling, err
		}
	}
	if duty != lifecycle.DutyErase {
		empty, err := v.disk.Empty(*vol)
		switch {
		case err != nil:
			return berth.VolumeMade, err
		case !empty && duty != lifecycle.DutyTrash:
			return berth.VolumeKept, nil
		case !empty:
			if r.Release.Cause != berth.CauseMoved && vol.Record.Offered {
				// Its move was undone, so it is the newest copy. A full disk must not keep it from the trash.
				record := vol.Record
				record.History = vol.Kept()
				_ = v.disk.SetRecord(vol, record)
			}
			if err := v.disk.Move(vol, vol.ID, true); err != nil {
				return berth.VolumeMade, err
			}
			return berth.VolumeTrashed, nil
		}
	}
	return berth.VolumeErasing, v.erase(ctx, r, *vol)
}

// erase starts the job unless it runs, and returns its last failure.
func (v *visit) erase(ctx context.Context, r berth.Reservation, vol disk.Volume) error {
	ledger, events := v.ledger, v.agent.events
	done, err := v.background(ctx, "erase "+vol.ID, func(ctx context.Context, d *disk.Disk) error {
		log.FromContext(ctx).Info("Erasing volume", "volume", r.ID, "claim", r.Holder(), "disk", r.Path,
			"orderedBy", r.Release.Cause, "action", r.Release.Action)
		if err := d.Erase(ctx, vol); err != nil {
			return err
		}
		write.Event(events, notice.Notice{
			Regarding: ledger, Related: notice.Holder(&r), Type: corev1.EventTypeNormal, Reason: berth.ReasonErased,
			Message: fmt.Sprintf("erased volume %s of %s from %s, ordered by %s",
				r.ID, notice.Whose(&r), r.Path, r.Release.Cause),
		})
		return nil
	})
	v.erasing = append(v.erasing, done)
	return err
}

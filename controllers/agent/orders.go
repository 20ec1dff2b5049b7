package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/kube/write"
	"berth.dev/berth/internal/node/disk"
)

// errLater puts a create off to a later pass.
var errLater = errors.New("borrowed space is on its way back")

// carryOut does what one reservation asks. It reports false while there is nothing to say yet.
func (v *visit) carryOut(ctx context.Context, r berth.Reservation) (berth.VolumeStatus, bool) {
	last := v.last[r.ID]
	status := berth.VolumeStatus{ID: r.ID, Disk: r.Disk, Bytes: r.Bytes, State: berth.VolumeMade}
	vol, exists := v.found[string(r.ID)]
	var err error
	switch {
	case r.State == berth.Reserved && last.State == berth.VolumeFailed:
		return last, true
	case r.State == berth.Reserved:
		if err = v.create(ctx, r, &vol); errors.Is(err, errLater) {
			return status, false
		} else if err != nil {
			status.State = berth.VolumeFailed
		}
	case r.State == berth.Committed && vol.Content == disk.None:
		status.State = berth.VolumeLost
	case r.State == berth.Committed:
		err = v.keep(ctx, r, &vol, &status)
	case !exists:
		status.State = berth.VolumeGone
		v.memory.limits.Delete(r.ID)
	default:
		status.State, err = v.release(ctx, r, &vol)
	}
	if vol.ID == string(r.ID) {
		v.found[vol.ID] = vol
	}
	if err != nil {
		status.Message = notice.Clip(err.Error(), 256)
	}
	return status, true
}

func (v *visit) create(ctx context.Context, r berth.Reservation, vol *disk.Volume) (err error) {
	switch {
	case vol.Content != disk.None:
	case v.last[r.ID].State == berth.VolumeMade:
		// The manager may be committing it at this moment, so it must not be made a second time.
		return errors.New("it was made, and has disappeared")
	case r.RestoreFrom != "":
		if *vol = v.found[string(r.RestoreFrom)]; vol.Content == disk.None {
			return fmt.Errorf("the data of %s is not on this disk", r.RestoreFrom)
		}
		// Under a new ID, the data is out of reach of every order and PersistentVolume for the old.
		if err := v.disk.Move(vol, string(r.ID), false); err != nil {
			return err
		}
		delete(v.found, string(r.RestoreFrom))
	default:
		if err := v.checkRoom(r); err != nil {
			return err
		}
		if *vol, err = v.disk.Create(string(r.ID), recordOf(r), r.Owner); err != nil {
			return err
		}
	}
	if r.RestoreFrom != "" {
		// The data is whole whatever else fails; keep sees to the rest once it is Committed.
		return nil
	}
	if _, set := v.memory.limits.Load(r.ID); !set && v.quotas() {
		if err := v.disk.SetQuota(ctx, *vol, r.Bytes); err != nil {
			return err
		}
		v.memory.limits.Store(r.ID, r.Bytes)
	}
	return nil
}

// checkRoom asks the filesystem itself, which may have filled since its capacity was reported.
func (v *visit) checkRoom(r berth.Reservation) error {
	if v.status.State != berth.DiskHealthy {
		return errors.New("the disk " + v.status.Message)
	}
	if v.status.Unenforceable != "" {
		return errors.New(v.status.Unenforceable)
	}
	if fs := v.disk.FS; fs.Free+tolerance(fs.Total) < r.Bytes {
		if slices.ContainsFunc(v.ledger.Spec.Reservations, func(o berth.Reservation) bool { return o.Revoked }) {
			return errLater
		}
		return fmt.Errorf("it needs %s and the filesystem has %s free", bytesize.Up(r.Bytes), bytesize.Down(fs.Free))
	}
	return nil
}

// keep holds a Committed volume in step with its reservation and its pool.
func (v *visit) keep(ctx context.Context, r berth.Reservation, vol *disk.Volume, status *berth.VolumeStatus) error {
	last := v.last[r.ID]
	content := disk.Live
	if v.enforces(berth.EnforcementEvict) && v.agent.meters.over(r, last) {
		content = disk.Held
	}
	err := errors.Join(v.disk.Move(vol, vol.ID, false), v.disk.SetContent(vol, content), v.limit(ctx, r, *vol), v.disk.SetRecord(vol, recordOf(r)))
	if vol.Content == disk.Held {
		status.State = berth.VolumeHeld
	}
	if r.Inspect == last.Inspected {
		status.Inspected, status.Empty = last.Inspected, last.Empty
	} else if empty, failed := v.disk.Empty(*vol); failed == nil && r.Inspect != "" {
		status.Inspected, status.Empty = r.Inspect, empty
	}
	return err
}

func (v *visit) limit(ctx context.Context, r berth.Reservation, vol disk.Volume) error {
	var want int64
	if v.quotas() {
		want = r.Bytes
	}
	// Without a rule nothing is known of the pool's wishes, so a limit stays as it is.
	if set, _ := v.memory.limits.Load(r.ID); set == want || v.rule == nil || v.status.Unenforceable != "" {
		return nil
	}
	limits := &v.memory.limits
	if want == 0 {
		err := v.disk.LiftQuota(vol)
		if err == nil {
			limits.Store(r.ID, want)
		}
		return err
	}
	_, err := v.background(ctx, "quota "+vol.ID, func(ctx context.Context, d *disk.Disk) error {
		if err := d.SetQuota(ctx, vol, want); err != nil {
			return fmt.Errorf("setting its quota: %w", err)
		}
		limits.Store(r.ID, want)
		return nil
	})
	return err
}

// release is the only way to an erase.
func (v *visit) release(ctx context.Context, r berth.Reservation, vol *disk.Volume) (berth.VolumeState, error) {
	if r.Release == nil {
		return berth.VolumeMade, errors.New("it is Released with no record of why, and is left as it is")
	}
	if r.Release.Action != berth.ActionErase {
		empty, err := v.disk.Empty(*vol)
		switch {
		case err != nil:
			return berth.VolumeMade, err
		case !empty && r.Release.Action != berth.ActionTrash:
			return berth.VolumeKept, nil
		case !empty:
			if err := v.disk.Move(vol, vol.ID, true); err != nil {
				return berth.VolumeMade, err
			}
			return berth.VolumeTrashed, nil
		}
	}
	target, ledger, events := *vol, v.ledger, v.agent.events
	done, err := v.background(ctx, "erase "+vol.ID, func(ctx context.Context, d *disk.Disk) error {
		log.FromContext(ctx).Info("Erasing volume", "volume", r.ID, "claim", r.Claim.String(), "disk", r.Path, "orderedBy", r.Release.Cause, "action", r.Release.Action)
		if err := d.Erase(ctx, target); err != nil {
			return err
		}
		write.Event(
			events, notice.Notice{Regarding: ledger, Related: notice.Claim(r.Claim), Type: corev1.EventTypeNormal, Reason: berth.ReasonErased,
				Message: fmt.Sprintf("erased volume %s of claim %s from %s, ordered by %s", r.ID, r.Claim, r.Path, r.Release.Cause)})

		return nil
	})
	v.erasing = append(v.erasing, done)
	return berth.VolumeErasing, err
}

// background runs work on a handle of its own to this same disk.
func (v *visit) background(ctx context.Context, key string, work func(context.Context, *disk.Disk) error) (<-chan struct{}, error) {
	host, path, id := v.agent.Host, v.status.Path, v.status.ID
	return v.agent.jobs.ensure(ctx, key, func(ctx context.Context) error {
		d, err := host.Reopen(path, id)
		if err != nil {
			return err
		}
		defer d.Close()
		return work(ctx, d)
	})
}

func recordOf(r berth.Reservation) disk.Record {
	c := r.Claim
	return disk.Record{Pool: r.Pool, Bytes: r.Bytes, Namespace: c.Namespace, Claim: c.Name, ClaimUID: string(c.UID),
		Task: c.Task, Index: c.Index, Incarnation: c.Incarnation, Volume: c.Volume}
}

func claimOf(r disk.Record) *berth.ClaimRef {
	if r.Claim == "" {
		return nil
	}
	return &berth.ClaimRef{Namespace: r.Namespace, Name: r.Claim, UID: types.UID(r.ClaimUID), Task: r.Task, Index: r.Index, Incarnation: r.Incarnation, Volume: r.Volume}
}

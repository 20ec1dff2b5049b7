package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/node/disk"
)

// lastLook names the second measurement of an import, which comes just before its rename.
func lastLook(id berth.VolumeID) berth.VolumeID { return id + " again" }

// measureImport checks the directory of an import, and says what size it needs. It changes nothing.
func (v *visit) measureImport(ctx context.Context, r berth.Reservation, status *berth.VolumeStatus) error {
	dir, limit, look := r.Import.Path, v.agent.meters.limit, r.ID
	if !r.Is(berth.RoleMeasuring) {
		look = lastLook(r.ID)
	}
	m := v.measure(ctx, look, func(ctx context.Context, d *disk.Disk) (disk.Usage, error) {
		return d.Inspect(ctx, dir, limit)
	})
	switch status.State = berth.VolumeFilling; {
	case m == nil:
		return nil
	case m.err != nil:
		return m.err
	case m.Skipped != "":
		return fmt.Errorf("an entry cannot be measured: %s", m.Skipped)
	case dir == berth.WholeDisk:
		status.NeedsBytes = max(wholeMebibytes(m.Bytes+v.disk.FS.Free), bytesize.Mi)
	default:
		status.NeedsBytes = max(m.Bytes, 1)
	}
	return nil
}

// takeIn renames the directory of an import into its volume's folder.
func (v *visit) takeIn(ctx context.Context, r berth.Reservation, vol *disk.Volume, status *berth.VolumeStatus) error {
	if vol.Record.Gathering {
		return errors.New("the disk's files cannot all be renamed")
	}
	err := v.measureImport(ctx, r, status)
	if err != nil || status.NeedsBytes == 0 {
		return err
	}
	if *vol, err = v.disk.Import(string(r.ID), recordOf(r), r.Import.Path); err != nil {
		return err
	}
	status.State, status.NeedsBytes = berth.VolumeMade, 0
	// The disk's health is judged anew, now that the files are Berth's.
	v.agent.kick()
	return nil
}

// finishImports gathers the rest of a disk whose import a crash has cut short. It asks no ledger, so that
// the files end up in one place whatever has become of that.
func (v *visit) finishImports() {
	for id, vol := range v.found {
		if !vol.Record.Gathering {
			continue
		}
		// A failure is reported for the reservation or the orphan.
		_ = v.disk.FinishImport(&vol)
		v.found[id] = vol
	}
}

// noteIncoming tells the meters of an import's files, which they would take for others'.
func (v *visit) noteIncoming(r berth.Reservation) {
	m := cmp.Or(v.measured(lastLook(r.ID)), v.measured(r.ID))
	if r.Import != nil && r.State != berth.Released && m != nil && m.err == nil {
		if v.incoming == nil {
			v.incoming = map[berth.VolumeID]disk.Usage{}
		}
		v.incoming[r.ID] = m.Usage
	}
}

package inventory

import (
	"errors"
	"fmt"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/placement"
)

// ErrBeyondDisk matches the error of a growth to more than the whole disk offers, which no release
// of another volume can make fit.
var ErrBeyondDisk = errors.New("the size exceeds the whole disk")

// ErrAgentBehind matches the error of a growth that only waits for an upgrade.
var ErrAgentBehind = errors.New(Behind)

// beyondDisk is ErrBeyondDisk with the figures in its text.
type beyondDisk struct{ error }

func (beyondDisk) Is(target error) bool { return target == ErrBeyondDisk }

// Grow returns the size that a volume gets when it asks for bytes, or why it must wait. A cordon
// or a removed rule stops new volumes only.
func (inv *Inventory) Grow(r *berth.Reservation, bytes int64) (int64, error) {
	if bytes <= r.Bytes {
		return r.Bytes, nil
	}
	i := inv.Node.Index(r.Disk)
	if i < 0 || !inv.Ledger.Scanned() {
		return 0, fmt.Errorf("its disk (%s, %s) has not been scanned yet", inv.Node.Name, r.Path)
	}
	if inv.AgentBehind() {
		return 0, fmt.Errorf("the agent on %s %w", inv.Node.Name, ErrAgentBehind)
	}
	if d := &inv.Ledger.Status.Disks[i]; d.State != berth.DiskHealthy || UncappedDataset(d) {
		return 0, fmt.Errorf("its disk (%s, %s) %s", inv.Node.Name, r.Path, inv.Trouble(i))
	}
	node := inv.Node.Clone()
	report := inv.Report(r.ID)
	inv.refund(node, i, coveredExcess(report, bytes)-coveredExcess(report, r.Bytes))
	d := &node.Disks[i]
	room := node.Room(d)
	free := room.Firm
	if r.Revocable {
		free = room.Revocable
	}
	if bytes-r.Bytes > free {
		needs := fmt.Sprintf("it needs %s more, and its disk (%s, %s)", bytesize.Up(bytes-r.Bytes), inv.Node.Name, r.Path)
		if bytes > d.Capacity {
			return 0, beyondDisk{fmt.Errorf("%s offers only %s in all", needs, bytesize.Down(d.Capacity))}
		}
		return 0, fmt.Errorf("%s has %s free", needs, bytesize.Down(free))
	}
	if d.Type == berth.DiskMount {
		return r.Bytes + free, nil
	}
	return bytes, nil
}

// coveredExcess is how much of a volume's reported excess lies within a size that the agent has not
// reported on yet.
func coveredExcess(report berth.VolumeStatus, bytes int64) int64 {
	return max(0, min(report.ExcessBytes, bytes-report.Bytes))
}

// refund gives a disk back what the agent took off its offer for an excess, once a larger size pays
// for those bytes. The disk's cap and headroom still hold.
func (inv *Inventory) refund(node *placement.Node, disk int, bytes int64) {
	d := &node.Disks[disk]
	if d.Type == berth.DiskMount {
		return
	}
	status, shared := &inv.Ledger.Status.Disks[disk], &node.Filesystems[d.Filesystem]
	ceiling := status.TotalBytes - status.TotalBytes/100*int64(status.HeadroomPercent)
	bytes = max(0, min(bytes, ceiling-shared.Capacity))
	shared.Capacity += bytes
	shared.Room.Firm += bytes
	shared.Room.Revocable += bytes
	if status.MaxBytes > 0 {
		bytes = max(0, min(bytes, status.MaxBytes-d.Capacity))
	}
	d.Capacity += bytes
	d.Room.Firm += bytes
	d.Room.Revocable += bytes
}

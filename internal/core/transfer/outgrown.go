package transfer

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/volumes"
)

// outgrown reports whether an attempt has failed, and its source is by now known to need more than the target has.
// Another attempt would fail too, where a new target is given the room.
func (p *planner) outgrown(r, source *berth.Reservation, from cluster.Machine) bool {
	disk := p.Disk(r.Disk)
	// A populator's target was reserved before it had a source, and a new one would be no larger.
	if disk == nil || r.Populates != "" {
		return false
	}
	failed := r.Fill.Failure != "" || p.failure(r, from) != ""
	return failed && volumes.FootprintOn(from.Footprint(source), disk.Labels[berth.LabelFilesystem]) > r.Bytes
}

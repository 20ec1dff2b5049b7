package route

import (
	"errors"
	"fmt"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/snapshots"
)

// PlannedSnapshot is where a drain would copy a snapshot to.
type PlannedSnapshot struct {
	From cluster.Kept
	To   cluster.Machine
	placement.Grant
}

// planSnapshot books the room for a snapshot's next copy, which keeps as far from its claim as it was asked to.
func (c *Cluster) planSnapshot(todo *DrainPlan, k cluster.Kept) {
	giveUp := func(why string) {
		todo.Stuck = append(todo.Stuck, notice.Clip(fmt.Sprintf("%s: %s", notice.Whose(k.Reservation), why), 512))
	}
	if next := c.replacementOf(k); next.Reservation != nil {
		if next.Fill != nil && next.Fill.RetryAt != nil {
			giveUp(next.Fill.Failure)
		} else {
			todo.Waits = true
		}
		return
	}
	// Where its claim is going is not settled until that has moved.
	if k.Snapshot.KeepOn != berth.KeepNearest && c.heading()[k.Claim.Namespace+"/"+k.Snapshot.Claim] != "" {
		todo.Waits = true
		return
	}
	var source berth.VolumePlace
	if claim := c.Claims.Named(k.Claim.Namespace, k.Snapshot.Claim); claim != nil {
		if v := c.volumeOf(claim); v.Reservation != nil {
			source = v.on.Place(v.Reservation)
		}
	}
	if planned, err := c.placeSnapshot(k, source); err != nil {
		giveUp(err.Error())
	} else {
		todo.Snapshots = append(todo.Snapshots, planned)
	}
}

// placeSnapshot finds and books the room for a snapshot's next copy, given where its claim is.
func (c *Cluster) placeSnapshot(k cluster.Kept, source berth.VolumePlace) (PlannedSnapshot, error) {
	if why := k.Unreadable(k.Reservation); why != "" {
		return PlannedSnapshot{}, errors.New("it " + why)
	}
	need := snapshots.Need{Name: k.Snapshot.Name, Pool: k.Pool, Bytes: k.Bytes, Least: k.Bytes, Source: source}
	need.Footprint = k.Footprint(k.Reservation)
	to, grants, err := snapshots.Place(c.Fleet, []snapshots.Need{need}, k.Snapshot.KeepOn)
	if err != nil {
		return PlannedSnapshot{}, err
	}
	c.edit(to.Node.Name).Book(grants[0].Disk, grants[0].Bytes, false)
	return PlannedSnapshot{k, to, grants[0]}, nil
}

// startSnapshots begins as many copies as the moves that are running leave turns for. Package snapshots
// sees them through.
func (s *Stepper) startSnapshots(planned []PlannedSnapshot, running int) {
	if len(planned) == 0 {
		return
	}
	node := planned[0].From.Node.Name
	running += len(cluster.Reservations(s.Fleet, func(r *berth.Reservation) bool {
		return r.Snapshot != nil && r.Snapshot.Replaces != "" && r.Fill != nil && r.Fill.From.Node == node &&
			r.Fill.Failure == ""
	}))
	turns := max(0, s.Limits(planned[0].From.Reservation).MaxPerNode-running)
	for _, p := range planned[:min(len(planned), turns)] {
		s.startSnapshot(p)
	}
}

func (s *Stepper) startSnapshot(p PlannedSnapshot) berth.VolumePlace {
	r := snapshots.Replacement(p.From, p.To, p.Grant, s.Options)
	s.Add(p.To, r, lifecycle.Copy, lifecycle.Manager)
	return p.To.Place(&r)
}

package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/node/disk"
)

const hungMessage = "does not answer in time; check the device, and whether its filesystem is frozen"

// memory spares a disk work that was done a moment ago.
type memory struct {
	probedAt time.Time
	probe    error
	// limits holds the quota last set on each volume, by ID. Background jobs write it too.
	limits sync.Map
}

// visit is the work on one disk in one pass. It runs under a guard and may be left behind, so it
// changes only its own copy of the site.
type visit struct {
	site
	agent  *Agent
	ledger *berth.DiskLedger
	disk   *disk.Disk
	memory *memory
	// last is each volume's last report.
	last    map[berth.VolumeID]berth.VolumeStatus
	erasing []<-chan struct{}
}

func (a *Agent) visitAll(ctx context.Context, l *berth.DiskLedger, sites []*site) {
	l = l.DeepCopy()
	last := make(map[berth.VolumeID]berth.VolumeStatus, len(l.Status.Volumes))
	for _, v := range l.Status.Volumes {
		if !slices.Contains(l.Spec.Forgotten, v.ID) {
			last[v.ID] = v
		}
	}
	known := map[string]*memory{}
	var all sync.WaitGroup
	for _, s := range sites {
		if !s.reachable {
			s.volumes = carryOver(s, last)
			continue
		}
		v := &visit{site: *s, agent: a, ledger: l, last: last, memory: a.known[s.status.ID]}
		if v.memory == nil {
			v.memory = &memory{}
		}
		if s.status.ID != "" {
			known[s.status.ID] = v.memory
		}
		all.Go(func() {
			err, ok := guarded(&a.guards, s.status.Path, func(progress func()) error { return v.run(ctx, progress) }, func(error) { a.kick() })
			if ok && err == nil {
				*s = v.site
				return
			}
			s.reachable = false
			s.status.State, s.status.Message = berth.DiskHung, hungMessage
			if ok {
				s.status.State, s.status.Message = diagnose(err)
			}
			s.status.CapacityBytes, s.status.SharedBytes = s.before.CapacityBytes, s.before.SharedBytes
			s.volumes = carryOver(s, last)
		})
	}
	all.Wait()
	a.known = known
}

// carryOver reports the volumes of a disk that could not be read: as they last were, since not
// seeing a volume is no proof that it is gone. Only a create that still waits is failed.
func carryOver(s *site, last map[berth.VolumeID]berth.VolumeStatus) []berth.VolumeStatus {
	volumes := map[berth.VolumeID]berth.VolumeStatus{}
	for id, v := range last {
		if v.Disk == s.status.ID && v.State != berth.VolumeGone && v.State != berth.VolumeFailed && v.State != berth.VolumeLost {
			volumes[id] = v
		}
	}
	for _, r := range s.orders {
		if v, reported := last[r.ID]; reported {
			volumes[r.ID] = v
		} else if r.State == berth.Reserved {
			volumes[r.ID] = berth.VolumeStatus{ID: r.ID, Disk: r.Disk, Bytes: r.Bytes, State: berth.VolumeFailed, Message: "the disk " + s.status.Message}
		}
	}
	return slices.Collect(maps.Values(volumes))
}

// errUnread marks a failure to read, as opposed to one to write.
var errUnread = errors.New("cannot be read")

func diagnose(err error) (berth.DiskState, string) {
	switch {
	case errors.Is(err, errUnread):
		return berth.DiskMissing, err.Error()
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return berth.DiskFull, "has no room for a write; free some space"
	case errors.Is(err, syscall.EROFS):
		return berth.DiskReadOnly, "is mounted read-only; check the kernel log, then remount it"
	default:
		return berth.DiskReadOnly, "fails writes: " + err.Error()
	}
}

type readError struct{ error }

func (e readError) Error() string        { return errUnread.Error() + ": " + e.error.Error() }
func (e readError) Is(target error) bool { return target == errUnread }

func (v *visit) run(ctx context.Context, progress func()) (err error) {
	if v.disk, err = v.agent.Host.Reopen(v.status.Path, v.status.ID); err != nil {
		return readError{err}
	}
	defer v.disk.Close()
	v.disk.Progress = progress
	if v.disk.ID == "" {
		if err := v.disk.Adopt(); err != nil {
			return err
		}
		v.status.ID = v.disk.ID
	}
	v.checkHealth()
	if v.found, err = v.disk.Volumes(); err != nil {
		return readError{err}
	}
	for _, r := range v.orders {
		if status, known := v.carryOut(ctx, r); known {
			v.volumes = append(v.volumes, status)
		}
	}
	if err := v.collectErased(); err != nil {
		return readError{err}
	}
	v.listOrphans()
	if err := v.disk.Stat(); err != nil {
		return readError{err}
	}
	v.fs = v.disk.FS
	return nil
}

func (v *visit) checkHealth() {
	if time.Since(v.memory.probedAt) >= v.agent.Interval*9/10 {
		v.memory.probe, v.memory.probedAt = v.disk.Probe(), time.Now()
	}
	if v.quotas() {
		if err := v.disk.CanEnforce(); err != nil {
			v.status.Unenforceable = err.Error()
		}
	}
	// The agent is root and may use blocks that pods may not, so its own write is not enough.
	switch fs := v.disk.FS; {
	case v.status.State != berth.DiskHealthy:
	case fs.Inodes > 0 && fs.FreeInodes < 8 && fs.Free >= bytesize.Mi:
		v.status.State, v.status.Message = berth.DiskFull, "has no free inodes; remove some files"
	case v.memory.probe != nil:
		v.status.State, v.status.Message = diagnose(v.memory.probe)
	case fs.Free < bytesize.Mi:
		v.status.State, v.status.Message = diagnose(syscall.ENOSPC)
	}
}

// quotas reports whether the disk's volumes need one. A Mount disk is its own limit.
func (v *visit) quotas() bool { return v.enforces(berth.EnforcementQuota) }

func (v *visit) enforces(e berth.Enforcement) bool {
	return v.rule != nil && v.rule.Enforcement == e && v.rule.Type != berth.DiskMount
}

func (v *visit) collectErased() error {
	if len(v.erasing) == 0 {
		return nil
	}
	briefly(v.erasing...)
	found, err := v.disk.Volumes()
	if err != nil {
		return err
	}
	v.found = found
	for i := range v.volumes {
		status := &v.volumes[i]
		if _, left := found[string(status.ID)]; !left && status.State == berth.VolumeErasing {
			status.State, status.Message = berth.VolumeGone, ""
		}
	}
	return nil
}

func (v *visit) listOrphans() {
	for id, vol := range v.found {
		if slices.ContainsFunc(v.orders, func(r berth.Reservation) bool { return string(r.ID) == id }) {
			continue
		}
		status := berth.VolumeStatus{ID: berth.VolumeID(id), Disk: v.status.ID, State: berth.VolumeOrphan, Bytes: vol.Record.Bytes, Claim: claimOf(vol.Record)}
		if vol.Content == disk.None {
			status.Message = "it is half made or half erased, and cannot be restored"
		}
		v.volumes = append(v.volumes, status)
	}
}

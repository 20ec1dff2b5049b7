package agent

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/notice"
)

// maxRefusals bounds the status when a glob matches far too much.
const maxRefusals = 256

// report turns a pass into a status. The same state of the disks always gives the same status.
func report(l *berth.DiskLedger, sites []*site, refusals []berth.PathRefusal, readings map[string]reading) berth.DiskLedgerStatus {
	status := berth.DiskLedgerStatus{
		ObservedGeneration: l.Generation, ObservedEpoch: l.Spec.Epoch,
		Conditions: slices.Clone(l.Status.Conditions), Refusals: refusals[:min(len(refusals), maxRefusals)],
	}
	sharing := map[string][]*site{}
	for _, s := range sites {
		if s.reachable {
			sharing[s.fs.ID] = append(sharing[s.fs.ID], s)
		}
	}
	for id, group := range sharing {
		r, measured := readings[id]
		if !offer(group, r, measured, l.Scanned()) && !l.Scanned() {
			status.ObservedEpoch = l.Status.ObservedEpoch
		}
	}
	last, reserved := map[berth.VolumeID]berth.VolumeStatus{}, map[berth.VolumeID]bool{}
	for _, v := range l.Status.Volumes {
		last[v.ID] = v
	}
	for _, r := range l.Spec.Reservations {
		reserved[r.ID] = true
	}
	for _, s := range sites {
		s.status.Message = notice.Clip(s.status.Message, 512)
		status.Disks = append(status.Disks, s.status)
		if s.status.State != berth.DiskHealthy {
			status.Counts.Unhealthy++
		}
		for _, v := range s.volumes {
			if s.reachable {
				v.Location = s.found[string(v.ID)].Aside()
				setUsage(&v, last[v.ID], s, readings[s.fs.ID])
			}
			if !reserved[v.ID] {
				v.State = berth.VolumeOrphan
				status.Counts.Orphans++
			}
			status.Volumes = append(status.Volumes, v)
		}
	}
	slices.SortFunc(status.Volumes, func(a, b berth.VolumeStatus) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Disk, b.Disk)) })
	status.Counts.Disks, status.Counts.Volumes = int32(len(sites)), int32(len(l.Spec.Reservations))
	ready := readiness(l, &status)
	ready.Type, ready.ObservedGeneration = berth.ConditionReady, l.Generation
	meta.SetStatusCondition(&status.Conditions, ready)
	return status
}

func setUsage(v *berth.VolumeStatus, last berth.VolumeStatus, s *site, r reading) {
	v.UsedBytes, v.OverSize = last.UsedBytes, last.OverSize
	usage, scanned := r.usage[v.ID]
	if !scanned {
		return
	}
	if v.State == berth.VolumeOrphan && v.Claim == nil {
		// With no record to give its size, an orphan counts for what it holds.
		v.Bytes = usage.Bytes
	}
	v.OverSize = usage.Bytes > v.Bytes
	step := inventory.UsageStep(v.Bytes, s.status.OversubscriptionPercent > 0)
	if max(usage.Bytes-last.UsedBytes, last.UsedBytes-usage.Bytes) >= step || v.OverSize != last.OverSize {
		v.UsedBytes = usage.Bytes
	}
}

func readiness(l *berth.DiskLedger, status *berth.DiskLedgerStatus) metav1.Condition {
	not := func(reason, message string) metav1.Condition {
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: reason, Message: message}
	}
	if status.ObservedEpoch != l.Spec.Epoch {
		return not(berth.ReasonDiscovering, "the volumes on the disks are being measured")
	}
	for _, d := range status.Disks {
		if d.State != berth.DiskHealthy {
			return not(berth.ReasonDisksUnhealthy, fmt.Sprintf("disk %s is %s: it %s", d.Path, d.State, d.Message))
		}
	}
	for _, v := range status.Volumes {
		if v.State == berth.VolumeErasing && v.Message != "" {
			return not(berth.ReasonReleaseFailing, fmt.Sprintf("volume %s cannot be erased, and is tried again with back-off: %s", v.ID, v.Message))
		}
	}
	return metav1.Condition{Status: metav1.ConditionTrue, Reason: berth.ReasonReady, Message: "every disk is healthy"}
}

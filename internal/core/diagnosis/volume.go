package diagnosis

import (
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// VolumeTrouble says what is wrong around a task's volume that is still within reach, or returns nil.
func VolumeTrouble(v cluster.Volume) *berth.Cause {
	if v.Reservation == nil {
		return nil
	}
	name := v.Claim.Labels[berth.LabelVolume]
	switch disk := v.Disk(v.Reservation.Disk); {
	case v.AgentDown:
		return berth.Because(berth.ReasonAgentDown,
			"the agent on %s is down, so nothing is known of volume %q; the pod runs on", v.NodeName, name)
	case disk != nil && disk.State != berth.DiskHealthy && disk.State != berth.DiskForeign:
		return berth.Because(berth.ReasonDiskUnhealthy,
			"the disk of volume %q (%s, %s) is %s: it %s", name, v.NodeName, disk.Path, disk.State, disk.Message)
	case v.Claim.DeletionTimestamp != nil:
		return berth.Because(berth.ReasonClaimDeleted, "claim %s was deleted; it goes when the pod next stops, and the "+
			"instance then starts on an empty volume. kubectl berth restore brings the data back while it is in the trash",
			v.Claim.Name)
	default:
		return SourceIgnored(v.Claim, v.PV)
	}
}

// Moving says that a move or a copy keeps pods off a volume, or returns nil.
func Moving(v cluster.Volume) *berth.Cause {
	closed := v.Reservation != nil && v.Report(v.Reservation.ID).State == berth.VolumeClosed
	if !closed && !claims.Moving(v.Claim) {
		return nil
	}
	if closed && v.Reservation.Pinned() {
		return berth.Because(berth.ReasonFilling,
			"claim %s is closed for the last pass of a snapshot or a clone", v.Claim.Name)
	}
	return berth.Because(berth.ReasonMoving, "claim %s is closed for the end of a move", v.Claim.Name)
}

// OverSize says by how much a task's volume exceeds its size, or returns nil.
func OverSize(v cluster.Volume) *berth.Cause {
	if v.Reservation == nil {
		return nil
	}
	report := v.Report(v.Reservation.ID)
	if !report.OverSize && report.State != berth.VolumeHeld {
		return nil
	}
	cause := berth.Because(berth.ReasonVolumeOverSize, "volume %q holds %s, more than its %s; raise its size",
		v.Claim.Labels[berth.LabelVolume], bytesize.Up(report.UsedBytes), bytesize.Down(report.Bytes))
	if report.State == berth.VolumeHeld {
		cause.Message += ", or let a pod start and delete files: kubectl annotate pvc " + v.Claim.Name + " " +
			berth.AnnotationTrim + "=true"
	}
	return cause
}

// StandsForData says why a claim with no volume must not get an empty one, or returns nil. The pod
// is the one that waits for it, if any.
func StandsForData(c *corev1.PersistentVolumeClaim, pod *corev1.Pod) *berth.Cause {
	switch {
	case claims.Restored(c):
		return berth.Because(berth.ReasonProvisioning,
			"it waits for kubectl berth restore or import, and gets no empty volume; "+
				"run that again if it was interrupted, or remove its annotation %s to start empty",
			berth.AnnotationRestoredFrom)
	case claims.FromBackup(c) && claims.Ref(c).Task != "" && !claims.BeingRefilled(pod) && !claims.GivenSource(c):
		loss := WithoutData(c.Name)
		return &berth.Cause{Reason: loss.Reason, Message: loss.Text()}
	default:
		return nil
	}
}

package agent

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

// setReady sums up a status. The condition is for people: nothing is stopped or given up on its word.
func setReady(l *berth.DiskLedger, status *berth.DiskLedgerStatus, manager liveness) {
	last := meta.FindStatusCondition(l.Status.Conditions, berth.ConditionReady)
	if manager == managerUnknown && last != nil && last.Reason == berth.ReasonManagerDown {
		manager = managerDown
	}
	ready := metav1.Condition{Type: berth.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: l.Generation}
	ready.Reason, ready.Message = readiness(l.Spec.Epoch, status, manager)
	if ready.Reason == berth.ReasonReady {
		ready.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, ready)
}

func readiness(epoch string, status *berth.DiskLedgerStatus, manager liveness) (reason, message string) {
	if manager == managerDown {
		return berth.ReasonManagerDown, "no manager renews the lease " + managerLease + ". Pods run on, but no volume is " +
			"admitted or released, and the status of pools and tasks is out of date; check the manager's pod"
	}
	if status.ObservedEpoch != epoch {
		return berth.ReasonDiscovering, "the volumes on the disks are being measured"
	}
	for _, d := range status.Disks {
		if d.State != berth.DiskHealthy {
			return berth.ReasonDisksUnhealthy, fmt.Sprintf("disk %s is %s: it %s", d.Path, d.State, d.Message)
		}
	}
	for _, v := range status.Volumes {
		if v.State == berth.VolumeErasing && v.Message != "" {
			return berth.ReasonReleaseFailing,
				fmt.Sprintf("volume %s cannot be erased, and is tried again with back-off: %s", v.ID, v.Message)
		}
	}
	for _, v := range status.Volumes {
		if v.Unmeasured != "" {
			return berth.ReasonUsageUnknown,
				fmt.Sprintf("volume %s may hold more than is reported, and its disk offers less for it: %s", v.ID, v.Unmeasured)
		}
	}
	return berth.ReasonReady, "every disk is healthy"
}

package enforce

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/inventory"
)

// warning is what a claim's owner is told about its volume's use. Each is sent once, when it begins to hold.
type warning int

const (
	noWarning warning = iota
	warnUnmeasured
	warnOverSize
	warnClosed
	warnTrimming
	warnGrewWhileTrimming
	warnAgentCannotTrim
)

// verdict is the decision on one volume.
type verdict struct {
	warning warning
	// stop says that its pods must stop.
	stop bool
}

func judge(inv *inventory.Inventory, r *berth.Reservation) verdict {
	if r.State != berth.Committed || r.Snapshot != nil {
		return verdict{}
	}
	w := warningFor(r, inv.Report(r.ID), inv.Ledger.Status.Has(berth.FeatureTrim))
	closed := w == warnClosed || w == warnGrewWhileTrimming || w == warnAgentCannotTrim
	return verdict{warning: w, stop: r.Revoked || closed}
}

func warningFor(r *berth.Reservation, report berth.VolumeStatus, canTrim bool) warning {
	// A report on a smaller size is from before the volume was grown.
	over := report.OverSize && report.Bytes == r.Bytes
	closed := report.State == berth.VolumeHeld
	switch {
	case !over && report.Unmeasured != "":
		return warnUnmeasured
	case !over:
		return noWarning
	case !closed && report.TrimLimitBytes > 0:
		return warnTrimming
	case !closed:
		return warnOverSize
	case !canTrim:
		return warnAgentCannotTrim
	case !r.Trim:
		return warnClosed
	case report.TrimLimitBytes > 0:
		return warnGrewWhileTrimming
	default:
		// The report is from before the request. A pod may already have started on the opened volume.
		return noWarning
	}
}

// event gives a warning's reason and text.
func (w warning) event(r *berth.Reservation, report berth.VolumeStatus) (reason, message string) {
	if w == warnUnmeasured {
		return berth.ReasonUsageUnknown, "the volume may hold more than is reported: " + report.Unmeasured
	}
	advice, limit := "grow it, or delete files", bytesize.Down(report.TrimLimitBytes)
	switch w {
	case warnClosed:
		advice = "no pod starts on it until you grow it, or annotate its claim " + berth.AnnotationTrim +
			"=true to start one and delete files"
	case warnTrimming:
		advice = "it is open so that files can be deleted, and closes again above " + limit
	case warnGrewWhileTrimming:
		advice = "it grew past " + limit + " while open for trimming, and is closed again; grow it, or remove " +
			berth.AnnotationTrim + " from its claim and set it again"
	case warnAgentCannotTrim:
		advice = "no pod starts on it until you grow it; its node's agent is too old for " + berth.AnnotationTrim
	}
	return berth.ReasonVolumeOverSize, fmt.Sprintf("the volume holds %s, more than its %s; %s",
		bytesize.Up(report.UsedBytes), bytesize.Down(r.Bytes), advice)
}

// revokeGrace is all the seconds that a borrower's pod gets, since its data is forfeit and an owner waits.
const revokeGrace = 2

// podAction is what happens to a pod whose volume must not be used.
type podAction int

const (
	leavePod podAction = iota
	deletePod
	// hurryPod deletes it with revokeGrace, even if it is being deleted already.
	hurryPod
)

func actionFor(pod *corev1.Pod, revoked bool) podAction {
	switch grace := pod.DeletionGracePeriodSeconds; {
	case revoked && pod.Spec.NodeName != "" && (grace == nil || *grace > revokeGrace):
		return hurryPod
	case pod.DeletionTimestamp == nil && claims.Started(pod):
		return deletePod
	default:
		// A pod that has not started cannot while the volume is closed, and is left to wait.
		return leavePod
	}
}

package diagnosis

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// Loss is why an instance cannot reach its data.
type Loss struct {
	berth.Cause
	// OutOfSight says that nothing shows the data to be anywhere. Only then may a policy give it up.
	OutOfSight bool
}

const waitOrReplace = "It resumes when its data is back; kubectl berth replace gives that up."

// LossOf says why the volumes of one instance cannot be reached, or returns nil.
func LossOf(all []cluster.Volume) *Loss {
	node := ""
	for _, v := range all {
		if v.Claim.Spec.VolumeName == "" || v.Claim.DeletionTimestamp != nil || claims.Moving(v.Claim) {
			continue
		}
		if v.Claim.Status.Phase == corev1.ClaimLost || (v.PV == nil && claims.FromBackup(v.Claim)) {
			return &Loss{Cause: *berth.Because(berth.ReasonVolumeLost, "claim %s has lost its PersistentVolume", v.Claim.Name).
				Then("Look for its data with kubectl berth volumes; kubectl berth replace starts it empty.")}
		}
		if v.NodeName == "" {
			continue
		}
		if node = cmp.Or(node, v.NodeName); node != v.NodeName {
			return &Loss{Cause: *berth.Because(berth.ReasonVolumesApart, "its volumes are on both %s and %s", node, v.NodeName).
				Then("Restore or replace those on one of them.")}
		}
		if loss := lossOnNode(v); loss != nil {
			return loss
		}
	}
	return nil
}

func lossOnNode(v cluster.Volume) *Loss {
	if cluster.NodeLost(v.Object) {
		cause := berth.Because(berth.ReasonNodeLost, "node %s, which has its data, is not ready or is gone", v.NodeName)
		return &Loss{Cause: *cause.Then(waitOrReplace), OutOfSight: true}
	}
	r := v.Reservation
	if r == nil {
		return nil
	}
	name := v.Claim.Labels[berth.LabelVolume]
	// What an agent last reported may have been mended since it stopped. One that is behind may see the disk
	// at another path, and not say so.
	reliable := !v.AgentDown && !v.AgentBehind()
	var cause *berth.Cause
	inSight := false
	switch disk := v.Disk(r.Disk); {
	case disk != nil && disk.State == berth.DiskMissing:
		cause = berth.Because(berth.ReasonDiskMissing, "the disk of volume %q on %s %s", name, v.NodeName, disk.Message)
		inSight = len(disk.FoundAt) > 0
	case v.Misplaced(r) != "":
		cause = berth.Because(berth.ReasonVolumeLost, "volume %q %s", name, v.Misplaced(r))
		inSight = true
	case v.Report(r.ID).State == berth.VolumeLost:
		cause = berth.Because(berth.ReasonVolumeLost,
			"volume %q (%s) is no longer on its disk (%s, %s)", name, r.ID, v.NodeName, r.Path)
	default:
		return nil
	}
	if inSight {
		return &Loss{Cause: *cause.Then("It resumes once that is done.")}
	}
	return &Loss{Cause: *cause.Then(waitOrReplace), OutOfSight: reliable}
}

// WithoutData is the loss of an instance whose claim came from a backup with no volume.
func WithoutData(claim string) *Loss {
	cause := berth.Because(berth.ReasonClaimWithoutData, "claim %s came from a backup without its volume", claim)
	return &Loss{Cause: *cause.Then("Attach the disk that has its data and run kubectl berth restore --to-task; " +
		"kubectl berth replace starts it empty.")}
}

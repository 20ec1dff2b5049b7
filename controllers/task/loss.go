package task

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
)

// lossOf says why an instance cannot reach its data, or returns nil.
func lossOf(volumes []cluster.Volume) *issue {
	node := ""
	for _, v := range volumes {
		if unbound(v) || terminating(v) {
			continue
		}
		name := v.Claim.Labels[berth.LabelVolume]
		if v.Claim.Status.Phase == corev1.ClaimLost {
			return &issue{berth.ReasonVolumeLost, fmt.Sprintf("claim %s has lost its PersistentVolume; look for its data with kubectl berth volumes", v.Claim.Name)}
		}
		if v.NodeName == "" {
			continue
		}
		if node = cmp.Or(node, v.NodeName); node != v.NodeName {
			return &issue{berth.ReasonVolumesApart, fmt.Sprintf("its volumes are on both %s and %s; restore or replace those on one of them", node, v.NodeName)}
		}
		if eligible.Lost(v.Object) {
			return &issue{berth.ReasonNodeLost, fmt.Sprintf("node %s, which has its data, is not ready or is gone", node)}
		}
		if r := v.Reservation; r != nil {
			if disk := v.Disk(r.Disk); disk != nil && disk.State == berth.DiskMissing {
				return &issue{berth.ReasonDiskMissing, fmt.Sprintf("the disk of volume %q on %s %s", name, node, disk.Message)}
			}
			if v.Report(r.ID).State == berth.VolumeLost {
				return &issue{berth.ReasonVolumeLost, fmt.Sprintf("volume %q (%s) is no longer on its disk (%s, %s)", name, r.ID, node, r.Path)}
			}
		}
	}
	return nil
}

// replaceable leaves out an instance that still runs, and a claim that only the API has lost track of.
func (in *instance) replaceable() bool {
	return in.loss != nil && !in.ready && in.loss.reason != berth.ReasonVolumesApart &&
		!in.has(func(v cluster.Volume) bool { return v.Claim.Status.Phase == corev1.ClaimLost })
}

func asked(v cluster.Volume) bool { return v.Claim.Annotations[berth.AnnotationReplace] == "true" }

// replace starts the replacements that people asked for. Marking the claims is the whole decision;
// the new incarnation follows from them.
func (d *decider) replace() {
	for _, in := range d.instances {
		if !in.wanted || in.State.Finished() || !in.has(asked) {
			continue
		}
		if in.available && !d.task.RunsToCompletion() {
			if d.down >= d.spec.MaxUnavailable {
				in.blocked = &issue{berth.ReasonReplacing, "its replacement waits for the other instances to be available"}
				continue
			}
			d.down++
		}
		d.renew(in, slices.DeleteFunc(in.claims(), func(v cluster.Volume) bool { return !asked(v) }), berth.CauseWhenReplaced)
	}
}

// renewing reports whether a replacement has begun and has no claim of its own yet.
func (in *instance) renewing() bool {
	return in.Replacing && in.pod == nil && !in.has(func(v cluster.Volume) bool { return claims.Ref(v.Claim).Incarnation == in.Incarnation })
}

func (d *decider) renew(in *instance, old []cluster.Volume, cause berth.ReleaseCause) {
	next := in.Incarnation
	if !in.renewing() {
		next++
	}
	for _, v := range old {
		d.supersede(in, v, next, cause)
	}
	in.settled, in.available = true, false
	in.is(berth.InstanceWaiting, berth.ReasonReplacing, fmt.Sprintf("it becomes incarnation %d, on fresh volumes", next))
}

// supersede fixes a claim's fate as it is replaced, so that a later change of policy erases nothing.
func (d *decider) supersede(in *instance, v cluster.Volume, by int32, cause berth.ReleaseCause) {
	marks := map[string]string{berth.AnnotationSupersededBy: strconv.Itoa(int(by))}
	if d.spec.Retention.WhenReplaced == berth.Delete || unplaced(v) {
		marks[berth.AnnotationReleaseOrder] = string(cause)
	}
	in.do(markClaim{v.Claim, marks})
}

// moveAll replaces an instance's other volumes too, if the whole of it fits elsewhere. Nobody asked
// for those to go, so under whenReplaced: Delete they go to the trash.
func (d *decider) moveAll(in *instance) bool {
	if !in.renewing() || len(d.inUse(in)) == len(d.spec.Volumes) || d.fitAnew(in).refusal != nil {
		return false
	}
	d.renew(in, d.inUse(in), berth.CauseClaimDeleted)
	return true
}

// strand handles an instance that cannot reach its data. Its pod is never forced.
func (d *decider) strand(in *instance, elder *corev1.Pod) {
	if in.loss.reason == berth.ReasonNodeLost && d.moveAll(in) {
		return
	}
	in.is(berth.InstanceStranded, in.loss.reason, in.loss.message+". It resumes when its data is back; kubectl berth replace gives that up.")
	if d.spec.Residency.OnLoss == berth.OnLossReplace && d.spec.Residency.ReplaceAfter != nil && in.replaceable() && d.giveUp(in) {
		return
	}
	switch rev := d.revisionFor(in); {
	case in.pod != nil && (in.pod.DeletionTimestamp != nil || claims.Ended(in.pod)):
		d.stop(in, in.pod)
	case in.pod == nil && elder == nil && in.loss.reason == berth.ReasonDiskMissing && rev != nil && len(d.missing(in, rev)) == 0 &&
		!in.has(terminating) && !in.has(abandoned) && d.mayRetry(in):
		// The kubelet holds it until the disk is back, and then starts it even if Berth is down.
		in.do(createPod{d.newPod(in, rev, nil)})
	}
}

// giveUp replaces a stranded instance once replaceAfter has passed, and reports whether it did.
func (d *decider) giveUp(in *instance) bool {
	var lost int32
	for _, other := range d.instances {
		if other.replaceable() {
			lost++
		}
	}
	// Many at once are more likely a network or a rack than their disks.
	if lost > d.spec.MaxUnavailable {
		in.Reason = berth.ReasonReplacementPaused
		in.Message = fmt.Sprintf("%s. %d instances are lost, more than maxUnavailable (%d), so none is replaced; kubectl berth replace overrides that.", in.loss.message, lost, d.spec.MaxUnavailable)
		return false
	}
	since := d.alarm.Now.Add(-d.inState(in))
	if in.before.Reason == berth.ReasonReplacementPaused {
		// Nodes come back from an outage one by one, so the last gets its full time.
		in.Since, since = d.now(), d.alarm.Now
	}
	if !d.alarm.Elapsed(since, d.spec.Residency.ReplaceAfter.Duration) {
		in.Message = fmt.Sprintf("%s. It is replaced if that lasts %s.", in.loss.message, d.spec.Residency.ReplaceAfter.Duration)
		return false
	}
	if f := d.fitAnew(in); f.refusal != nil {
		in.Message = in.loss.message + ". It keeps its claims until a replacement fits: " + f.refusal.Message
		return false
	}
	d.renew(in, d.inUse(in), berth.CauseWhenReplaced)
	return true
}

// retireElders stops the pods of earlier incarnations, and returns one that must be waited for.
// One on a lost node cannot be: its owner chose to go on without it, and it only leaves the DNS.
func (d *decider) retireElders(in *instance) (waitFor *corev1.Pod) {
	for _, pod := range in.elders {
		id, _ := claims.InstanceOf(pod.Labels)
		switch {
		case id.Incarnation >= in.Incarnation || pod.Spec.NodeName == "" || !eligible.Lost(d.nodes[pod.Spec.NodeName]):
			waitFor = pod
			d.stop(in, pod)
		case pod.Labels[berth.LabelMember] != "":
			in.do(dismissPod{pod}, deletePod{pod})
		case pod.DeletionTimestamp == nil:
			in.do(deletePod{pod})
		default:
			d.letGo(in, pod)
		}
	}
	return waitFor
}

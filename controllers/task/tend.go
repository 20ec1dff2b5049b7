package task

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// tend looks after an instance that has a pod.
func (d *decider) tend(in *instance) {
	pod := in.pod
	switch {
	case pod.DeletionTimestamp != nil:
		d.letGo(in, pod)
		in.is(berth.InstanceStopping, berth.ReasonStopping, "waiting for pod "+pod.Name+" to stop")
	case claims.Ended(pod):
		in.is(berth.InstanceStopping, berth.ReasonBackOff, "pod "+pod.Name+" "+ending(pod)+"; it runs again on the same data")
		d.stop(in, pod)
	case in.Retry != nil && in.Retry.Pod == pod.UID:
		d.abandon(in)
	case pod.Spec.NodeName == "" && d.claimGone(in):
		in.is(berth.InstanceStopping, berth.ReasonStopping, "a claim of pod "+pod.Name+" is gone, so the pod is made again")
		d.stop(in, pod)
	case pod.Labels[berth.LabelRevision] != in.Revision:
		in.is(berth.InstanceStopping, berth.ReasonUpdating, "pod "+pod.Name+" restarts on the new template once the disruption budget allows")
		d.stop(in, pod)
	case pod.Spec.NodeName == "" && slices.ContainsFunc(d.inUse(in), unbound):
		d.placing(in)
	default:
		d.running(in)
	}
	if pod.DeletionTimestamp == nil && metav1.GetControllerOf(pod) == nil {
		in.do(adoptPod{pod, d.task})
	}
}

func (d *decider) claimGone(in *instance) bool {
	for _, name := range claims.Of(in.pod) {
		ours := strings.HasPrefix(name, in.id(d.task.Name).Hostname()+".") || strings.HasPrefix(name, in.id(d.task.Name).Hostname()+"-r")
		if ours && !in.has(func(v cluster.Volume) bool { return v.Claim.Name == name && !terminating(v) }) {
			return true
		}
	}
	return false
}

// stop ends a pod. A ready one is evicted, so that the API server weighs it against drains.
func (d *decider) stop(in *instance, pod *corev1.Pod) {
	_, ready := readySince(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		d.letGo(in, pod)
	case ready && in.wanted && !d.task.RunsToCompletion():
		in.do(evictPod{pod})
		d.alarm.Due(d.alarm.Now.Add(min(max(d.inState(in)/2, time.Second), time.Minute)))
	default:
		in.do(deletePod{pod})
	}
}

// inState is how long an instance has been in its present state. Waits that grow with it back off.
func (d *decider) inState(in *instance) time.Duration {
	if in.State != in.before.State {
		return 0
	}
	return d.alarm.Now.Sub(in.before.Since.Time)
}

// running handles a pod whose volumes are all bound.
func (d *decider) running(in *instance) {
	pod := in.pod
	switch scheduled := condition(pod, corev1.PodScheduled); {
	case in.ready:
		in.is(berth.InstanceRunning, "", "")
		if !d.task.RunsToCompletion() && in.Retry != nil && d.alarm.Due(in.Retry.After.Add(maxBackoff)) {
			in.Retry = nil
		}
	case pod.Spec.NodeName == "" && scheduled.Reason == corev1.PodReasonUnschedulable:
		in.is(berth.InstanceStarting, berth.ReasonUnschedulable, "its data is on "+in.Node+": "+scheduled.Message)
	default:
		in.is(berth.InstanceStarting, berth.ReasonStarting, "pod "+pod.Name+" is not ready"+waitingOn(pod))
	}
	if !claims.Started(pod) && d.timedOut(in) {
		return
	}
	d.syncSizes(in)
	d.grow(in)
	for _, v := range in.claims() {
		d.clearOrders(in, v)
	}
	d.flagVolumes(in)
}

func waitingOn(pod *corev1.Pod) string {
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := s.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			// These alternate, and the message would change with each try.
			return fmt.Sprintf(": container %s (%s) is in %s", s.Name, s.Image, strings.Replace(w.Reason, "ErrImagePull", "ImagePullBackOff", 1))
		}
	}
	return ""
}

// syncSizes keeps the annotations behind BERTH_VOLUME_*_BYTES true for the next container to start.
func (d *decider) syncSizes(in *instance) {
	sizes := map[string]string{}
	for name, v := range in.live {
		key := berth.AnnotationBytesPrefix + name
		// Sizes only rise, so an older ledger cannot undo a newer figure.
		if told, err := strconv.ParseInt(in.pod.Annotations[key], 10, 64); err == nil && granted(v) > told {
			sizes[key] = strconv.FormatInt(granted(v), 10)
		}
	}
	if len(sizes) > 0 {
		in.do(annotate{in.pod, sizes})
	}
}

// flagVolumes reports trouble with the volumes of an instance that keeps running.
func (d *decider) flagVolumes(in *instance) {
	for _, v := range d.inUse(in) {
		if v.Reservation == nil {
			continue
		}
		name := v.Claim.Labels[berth.LabelVolume]
		if disk := v.Disk(v.Reservation.Disk); disk != nil && disk.State != berth.DiskHealthy && disk.State != berth.DiskForeign {
			in.blocked = &issue{berth.ReasonDiskUnhealthy, fmt.Sprintf("the disk of volume %q (%s, %s) is %s: it %s", name, v.NodeName, disk.Path, disk.State, disk.Message)}
		} else if over := overSize(v); over != nil && in.Reason == "" {
			in.Reason, in.Message = over.reason, over.message
		} else if terminating(v) {
			in.blocked = cmp.Or(in.blocked, &issue{berth.ReasonClaimDeleted, fmt.Sprintf("claim %s was deleted; it goes when the pod next stops, and the instance then starts on an empty volume. kubectl berth restore brings the data back while it is in the trash", v.Claim.Name)})
		}
	}
}

func overSize(v cluster.Volume) *issue {
	if v.Reservation == nil {
		return nil
	}
	report := v.Report(v.Reservation.ID)
	if !report.OverSize && report.State != berth.VolumeHeld {
		return nil
	}
	return &issue{berth.ReasonVolumeOverSize, fmt.Sprintf("volume %q holds %s, more than its %s; raise its size",
		v.Claim.Labels[berth.LabelVolume], bytesize.Up(report.UsedBytes), bytesize.Down(report.Bytes))}
}

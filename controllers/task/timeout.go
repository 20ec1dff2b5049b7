package task

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/delay"
)

// fresh lists the claims that got their volumes for this very pod.
func (in *instance) fresh() []cluster.Volume {
	names := strings.Split(in.pod.Annotations[berth.AnnotationFreshClaims], ",")
	return slices.DeleteFunc(in.claims(), func(v cluster.Volume) bool { return !slices.Contains(names, v.Claim.Name) || restored(v) })
}

// timedOut gives up on a pod that has had a node for startTimeout and has started nothing.
func (d *decider) timedOut(in *instance) bool {
	// A pod that waits for the node of its old data has got nothing yet. Fresh volumes are a node.
	if (in.pod.Spec.NodeName == "" && len(in.fresh()) == 0) || d.spec.StartTimeout == nil {
		return false
	}
	since := d.alarm.Now.Add(-d.inState(in))
	for _, t := range []time.Time{in.pod.CreationTimestamp.Time, condition(in.pod, corev1.PodScheduled).LastTransitionTime.Time} {
		if t.After(since) {
			since = t
		}
	}
	if !d.alarm.Elapsed(since, d.spec.StartTimeout.Duration) {
		return false
	}
	r := d.retryOf(in)
	r.Timeouts++
	r.Avoid, r.After = in.Node, d.after(r.Timeouts)
	d.abandon(in)
	return true
}

// retryOf starts counting the present pod.
func (d *decider) retryOf(in *instance) *berth.RetryStatus {
	if in.Retry == nil {
		in.Retry = &berth.RetryStatus{}
	}
	in.Retry.Pod = in.pod.UID
	return in.Retry
}

func (d *decider) after(failures int32) metav1.Time {
	return metav1.NewTime(d.alarm.Now.Add(delay.Backoff(failures, d.backoff, maxBackoff)).Truncate(time.Second))
}

// abandon stops a pod that timed out. Its fresh claims are marked first, since only the pod knows them.
func (d *decider) abandon(in *instance) {
	in.is(berth.InstanceStopping, berth.ReasonStartTimeout, fmt.Sprintf("no container started on %s within %s%s; the instance is tried again",
		in.Node, d.spec.StartTimeout.Duration, waitingOn(in.pod)))
	if !claims.Started(in.pod) {
		for _, v := range in.fresh() {
			// The prefix keeps the agent from being asked while the pod could still write.
			in.do(annotate{v.Claim, map[string]string{berth.AnnotationAbandonedBy: berth.StoppingPrefix + string(in.pod.UID)}})
		}
	}
	in.do(deletePod{in.pod})
}

func token(v cluster.Volume) string   { return v.Claim.Annotations[berth.AnnotationAbandonedBy] }
func abandoned(v cluster.Volume) bool { return token(v) != "" && !terminating(v) }

// reclaim settles the claims of a pod that timed out and is gone: all are released if the agent
// finds every one empty, and otherwise all are kept. It reports whether that is still under way.
func (d *decider) reclaim(in *instance) bool {
	unused := slices.DeleteFunc(in.claims(), func(v cluster.Volume) bool { return !abandoned(v) })
	if len(unused) == 0 {
		return false
	}
	in.is(berth.InstanceStopping, berth.ReasonStartTimeout, "waiting for the agent on "+in.Node+" to say whether the unused volumes are empty")
	answered, empty := true, true
	for _, v := range unused {
		if pod, stopping := strings.CutPrefix(token(v), berth.StoppingPrefix); stopping {
			in.do(annotate{v.Claim, map[string]string{berth.AnnotationAbandonedBy: pod}})
		}
		if v.Reservation == nil || v.Report(v.Reservation.ID).Inspected != token(v) {
			answered = false
		} else if !v.Report(v.Reservation.ID).Empty {
			empty = false
		}
	}
	for _, v := range unused {
		if answered && empty {
			d.discard(in, v, berth.CauseStartTimeout)
		} else if answered {
			in.do(annotate{v.Claim, map[string]string{berth.AnnotationAbandonedBy: ""}})
		}
	}
	return true
}

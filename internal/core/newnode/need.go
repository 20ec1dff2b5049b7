package newnode

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/placement"
)

// Waits reports whether a task has an instance that a new node could take.
func Waits(t *berth.StatefulTask) bool {
	reasons := []string{
		berth.ReasonInsufficientCapacity, berth.ReasonNoMatchingDisk, berth.ReasonDiskUnavailable, berth.ReasonUnschedulable,
	}
	// Of the domains that a task spreads over, only a hostname is sure to be new.
	wider := func(r berth.SpreadRule) bool { return r.TopologyKey != corev1.LabelHostname }
	if !slices.ContainsFunc(t.Spec.Spread, wider) {
		reasons = append(reasons, berth.ReasonSpreadUnsatisfied)
	}
	current := t.DeletionTimestamp == nil && t.Unreadable == "" && t.Status.ObservedGeneration == t.Generation
	return current && slices.ContainsFunc(t.Status.Instances, func(in berth.InstanceStatus) bool {
		return in.Node == "" && slices.Contains(reasons, in.Reason)
	})
}

// OfTask is the need of one more instance of a task that waits, or nil.
func OfTask(t *berth.StatefulTask, pools map[string]cluster.Pool, now time.Time) *Need {
	need := &Need{Owner: owner(t, berth.GroupVersion.String(), "StatefulTask"), Pod: instance.RevisionOf(t).TrialPod(t)}
	if need.Volumes = instance.Requests(t, pools, now); len(need.Volumes) == 0 {
		return nil
	}
	for _, v := range t.Spec.Volumes {
		need.Classes = append(need.Classes, pools[v.Pool].Class)
	}
	return need
}

// MayNeed reports whether a pod has only new volumes, and one of them in a pool that has new nodes.
func MayNeed(d *cluster.Demand, pools map[string]cluster.Pool) bool {
	return d.Refusal == nil && d.Node == "" && slices.ContainsFunc(d.Volumes, func(v placement.Volume) bool {
		pool, exists := pools[v.Pool]
		return exists && len(pool.Spec.NewNodes) > 0
	})
}

// OfPod is the need of another workload's pod, or nil. The demand must have the pod whole.
func OfPod(d *cluster.Demand, fleet []cluster.Machine) *Need {
	if d.Refusal != nil || d.Node != "" || len(d.Volumes) == 0 || d.Pod.Spec.NodeName != "" {
		return nil
	}
	for _, m := range fleet {
		if slices.ContainsFunc(d.On(m.Inventory), func(v placement.Volume) bool { return v.On != "" }) {
			return nil
		}
	}
	refused := diagnosis.PodCondition(d.Pod, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable
	fit, refusal := cluster.Fit(cluster.Candidates(fleet, d.Filter(), ""), d.Volumes)
	if refusal != nil && refusal.Reason == berth.ReasonAgentBehind {
		// The room is there, and is on offer again before a new node would be.
		return nil
	}
	if gated := len(d.Pod.Spec.SchedulingGates) > 0; gated || (len(fit) > 0 && (!refused || needsMore(d))) {
		return nil
	}
	return &Need{
		Owner: owner(d.Pod, "v1", "Pod"), Pod: d.Pod, Volumes: d.Volumes, Classes: d.Classes, SeenByKarpenter: len(fit) > 0,
	}
}

// needsMore reports whether a pod may be waiting for something that its placeholder would not ask for.
func needsMore(d *cluster.Demand) bool {
	for _, name := range claims.Of(d.Pod) {
		if !slices.ContainsFunc(d.Claims, func(c *corev1.PersistentVolumeClaim) bool { return c.Name == name }) {
			return true
		}
	}
	return len(d.Pod.Spec.ResourceClaims) > 0
}

func owner(o metav1.Object, apiVersion, kind string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: o.GetName(), UID: o.GetUID()}
}

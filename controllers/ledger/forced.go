package ledger

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
)

// maxGrace bounds how long a pod is remembered, in seconds.
const maxGrace = 3600

// forcedPods remembers, by node, the pods that went with no word from their kubelet that they had ended. After a
// restart, the agent's search for open files is all that finds them.
type forcedPods struct {
	mu     sync.Mutex
	byNode map[string][]forcedPod
}

type forcedPod struct {
	pod *corev1.Pod
	// heard is when its kubelet can first have heard of the deletion. It is zero while its node is not ready.
	heard time.Time
}

func (f forcedPod) endsBy() time.Time {
	grace := ptr.Deref(f.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return f.heard.Add(time.Duration(min(grace, maxGrace)) * time.Second)
}

// note is a watch's map function that requests nothing.
func (f *forcedPods) note(_ context.Context, pod, after *corev1.Pod) []reconcile.Request {
	if after != nil || len(pod.Spec.Volumes) == 0 || !claims.Started(pod) || claims.Ended(pod) {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now, node := time.Now(), pod.Spec.NodeName
	f.byNode[node] = append(f.byNode[node], forcedPod{pod, now})
	// A node that has no ledger is never planned for.
	for node := range f.byNode {
		f.forget(node, now.Add(-maxGrace*time.Second))
	}
	return nil
}

func (f *forcedPods) forget(node string, endedBefore time.Time) {
	f.byNode[node] = slices.DeleteFunc(f.byNode[node], func(p forcedPod) bool {
		return !p.heard.IsZero() && p.endsBy().Before(endedBefore)
	})
	if len(f.byNode[node]) == 0 {
		delete(f.byNode, node)
	}
}

// writtenUntil says until when those pods may write to a node's volumes.
func (f *forcedPods) writtenUntil(w *lifecycle.World) map[berth.VolumeID]time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, until := time.Now(), map[berth.VolumeID]time.Time{}
	for i := range f.byNode[w.Name] {
		p := &f.byNode[w.Name][i]
		if w.Node != nil && cluster.NodeLost(w.Node) {
			p.heard = time.Time{}
		} else if p.heard.IsZero() {
			p.heard = now
		}
		for _, name := range claims.Of(p.pod) {
			for _, res := range w.Ledger.Spec.Reservations {
				if res.Claim.Namespace == p.pod.Namespace && res.Claim.Name == name && p.endsBy().After(until[res.ID]) {
					until[res.ID] = p.endsBy()
				}
			}
		}
	}
	f.forget(w.Name, now)
	return until
}

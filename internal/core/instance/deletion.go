package instance

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/plan"
)

// Ending reports whether the task is going or gone.
func (w *World) Ending() bool {
	return w.Task == nil || w.Task.DeletionTimestamp != nil || w.NamespaceEnding
}

// Finalizing reports whether a deleted task waits for its whenDeleted policy.
func (w *World) Finalizing() bool {
	t := w.Task
	return t != nil && t.DeletionTimestamp != nil && slices.Contains(t.Finalizers, berth.FinalizerRetention)
}

// Leftovers frees the pods of a task that is ending. It waits for no node and no pod.
func Leftovers(w *World) (actions []plan.Action) {
	for _, pod := range w.Pods {
		if slices.Contains(pod.Finalizers, berth.FinalizerOutcome) {
			actions = append(actions, plan.RemoveFinalizer{Object: pod, Name: berth.FinalizerOutcome})
		}
		// No kubelet will confirm that it has stopped. With the namespace going, nothing can take its place.
		if w.NamespaceEnding && w.onLostNode(pod) && pod.DeletionTimestamp != nil && !claims.ForceDeleted(pod) {
			actions = append(actions, plan.DeletePod{Pod: pod, Force: true})
		}
	}
	return actions
}

// Deletion is what else could have deleted a task, or shows that its data was meant to stay.
type Deletion struct {
	CRDEnding bool
	// Orphaned says that the garbage collector has taken the task's name off what it owned.
	Orphaned bool
}

// WhenDeleted orders the claims of a finalizing task deleted, unless it was not the task itself that
// someone meant to delete. It reports whether the task can go once the orders are carried out.
func WhenDeleted(w *World, how Deletion, now time.Time) (orders []plan.Action, done bool) {
	orphaning := slices.Contains(w.Task.Finalizers, metav1.FinalizerOrphanDependents)
	if how.CRDEnding || how.Orphaned || orphaning || w.NamespaceEnding {
		return nil, true
	}
	if !w.Task.Spec.Retention.WhenDeleted.Releases() {
		return nil, true
	}
	statuses := map[int32]berth.InstanceStatus{}
	for _, in := range w.Task.Status.Instances {
		statuses[in.Index] = in
	}
	done = true
	for _, v := range w.Volumes {
		e := evidence{task: w.Task, status: statuses[claims.Ref(v.Claim).Index], now: now}
		switch order, answer := gate(v, taskDeleted, e); answer {
		case giveUp:
			orders = append(orders, order.action())
		case notYet:
			done = false
		}
	}
	return orders, done
}

// Inherited tells of the claims that whenDeleted leaves because the task did not make them, if any.
func Inherited(w *World) *berth.Cause {
	var names []string
	for _, v := range w.Volumes {
		if !unplaced(v) && !terminating(v) && !claims.MadeBy(v.Claim, w.Task) {
			names = append(names, v.Claim.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return berth.Because(berth.ReasonClaimsRetained,
		"the task did not make these claims, so they are retained: %s", strings.Join(names, ", "))
}

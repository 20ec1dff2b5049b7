package diagnosis

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// Unscheduled says why the scheduler has found no node for a pod. Home is the node with the pod's
// data, or nil. Neighbours are the pods of its namespace.
func Unscheduled(d *cluster.Demand, home *corev1.Node, neighbours []*corev1.Pod) *berth.Cause {
	scheduled := PodCondition(d.Pod, corev1.PodScheduled)
	if scheduled.Status != corev1.ConditionFalse {
		return nil
	}
	if d.Partial {
		return Advise(d.Refusal)
	}
	for _, c := range d.Claims {
		if answer := Taken(c, d.Pod, neighbours); answer != nil {
			return answer
		}
	}
	if answer := HomeBarred(d.Pod, home); answer != nil {
		return answer
	}
	cause := &berth.Cause{Reason: berth.ReasonUnschedulable, Message: scheduled.Message}
	if home != nil {
		return cause.Then("Berth's disks are not the cause. Give the pod what the scheduler names, such as CPU or " +
			"memory, on " + home.Name + ", which has the pod's data.")
	}
	return Advise(cause)
}

// Taken says that another pod has a claim that only one may have, or returns nil.
func Taken(c *corev1.PersistentVolumeClaim, pod *corev1.Pod, neighbours []*corev1.Pod) *berth.Cause {
	if !slices.Contains(c.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return nil
	}
	for _, other := range neighbours {
		if other.UID != pod.UID && other.Spec.NodeName != "" && !claims.Ended(other) && claims.Uses(other, claims.Ref(c)) {
			const message = "claim %s is ReadWriteOncePod, and pod %s has it"
			return berth.Because(berth.ReasonUnschedulable, message, c.Name, other.Name).
				Then("Stop pod " + other.Name + ", or wait for it to end.")
		}
	}
	return nil
}

// HomeBarred says why the node with a pod's data does not take the pod, or returns nil.
func HomeBarred(pod *corev1.Pod, home *corev1.Node) *berth.Cause {
	if home == nil {
		return nil
	}
	const message = "node %s, which has its data, %s"
	filter := cluster.FilterFor(&pod.Spec)
	switch why := filter.Barred(home); {
	case !filter.Selects(home):
		return berth.Because(berth.ReasonUnschedulable, message, home.Name, "does not match its node selector or affinity").
			Then("Change the pod's selector or the node's labels.")
	case why == "":
		return nil
	case cluster.NodeLost(home):
		return berth.Because(berth.ReasonNodeLost, message, home.Name, why).Then("Bring the node back.")
	case home.Spec.Unschedulable:
		return berth.Because(berth.ReasonUnschedulable, message, home.Name, why).
			Then("Run kubectl uncordon " + home.Name + " when the node is fit for work.")
	default:
		return berth.Because(berth.ReasonUnschedulable, message, home.Name, why).
			Then("Remove the taint, or give the pod a toleration.")
	}
}

// Bypassed says that a pod names its own node, so that the scheduler never chooses one for its claims.
func Bypassed(d *cluster.Demand) *berth.Cause {
	node := d.Pod.Spec.NodeName
	if node == "" || d.Partial || d.Chosen(node) {
		return nil
	}
	const message = "pod %s sets spec.nodeName, which bypasses the scheduler, so it gets no new volume"
	return berth.Because(berth.ReasonUnsupportedClaim, message, d.Pod.Name).
		Then("Create the pod again with a nodeSelector on " + corev1.LabelHostname + " in its place.")
}

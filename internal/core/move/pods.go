package move

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	pvhelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/volumes"
)

// Pinned reports whether a pod was made with its node, and not given it by the scheduler.
func Pinned(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && entry.FieldsV1 != nil &&
			bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
	})
}

// checkPods says why the pods of some claims would not run again on a node.
func (c *Cluster) checkPods(moving []berth.ClaimRef, from, to cluster.Machine) error {
	pods := c.users(moving...)
	for _, pod := range pods {
		if err := claims.Remade(pod); err != nil {
			return err
		}
		if privileged(pod, moving) && (!seesTrusted(from) || !seesTrusted(to)) {
			return fmt.Errorf("pod %s mounts it with SYS_ADMIN, and may have set trusted.* attributes, which the agents "+
				"can keep only with the chart's agent.quota=true", pod.Name)
		}
	}
	crosses := from.Node.Name != to.Node.Name
	if len(pods) == 0 && !crosses {
		return nil
	}
	n := c.neighbourhood(pods, to.Object)
	for _, pod := range c.successors(pods, moving[0], from) {
		if RepelsOtherNamespaces(pod) || reachesOut(pod, affinity(pod)) {
			c.relyOnAll()
		}
		why := barred(pod, to.Object)
		if why == "" && crosses {
			why = cmp.Or(c.tied(pod, to.Object), n.refuses(pod), c.breaksSpread(moving[0], to.Object))
		}
		if why != "" {
			return fmt.Errorf("%s could not run on %s: %s", pod.Name, to.Node.Name, why)
		}
		n.add(pod, to.Object)
	}
	return nil
}

func seesTrusted(m cluster.Machine) bool { return m.Ledger.Status.Has(berth.FeatureTrustedAttributes) }

// privileged reports whether a container that has SYS_ADMIN mounts one of some claims.
func privileged(pod *corev1.Pod, moving []berth.ClaimRef) bool {
	claimOf := maps.Collect(claims.Of(pod))
	mounted := func(m corev1.VolumeMount) bool {
		isIt := func(ref berth.ClaimRef) bool { return ref.Name == claimOf[m.Name] }
		return !m.ReadOnly && slices.ContainsFunc(moving, isIt)
	}
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return Privileged(&c) && slices.ContainsFunc(c.VolumeMounts, mounted)
	})
}

// Privileged reports whether a container has the capability SYS_ADMIN.
func Privileged(c *corev1.Container) bool {
	security := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	grants := func(name corev1.Capability) bool {
		return name == "ALL" || strings.HasSuffix(string(name), "SYS_ADMIN")
	}
	added := ptr.Deref(security.Capabilities, corev1.Capabilities{}).Add
	return ptr.Deref(security.Privileged, false) || slices.ContainsFunc(added, grants)
}

// successors are the pods that will take the place of some, named for a message.
func (c *Cluster) successors(pods []*corev1.Pod, claim berth.ClaimRef, from cluster.Machine) (next []*corev1.Pod) {
	// One that is stopping counts only until its successor exists.
	if staying := slices.DeleteFunc(slices.Clone(pods), stopping); len(staying) > 0 {
		pods = staying
	}
	for _, pod := range pods {
		pod = pod.DeepCopy()
		pod.Name = "pod " + pod.Name
		if t := c.taskOf(pod.Namespace, pod.Labels[berth.LabelTask]); t != nil {
			// An instance's first pod is confined to the nodes that had room for it then.
			pod.Spec.Affinity = t.Spec.Template.Spec.Affinity
		}
		next = append(next, pod)
	}
	if len(next) > 0 {
		return next
	}
	pod := &corev1.Pod{}
	if t := c.taskOf(claim.Namespace, claim.Task); t != nil {
		pod.Spec, pod.Labels = t.Spec.Template.Spec, t.Spec.Template.Labels
	} else if from.Object != nil {
		// All that is known of a pod to come is that it could run where its volume is.
		for _, taint := range from.Object.Spec.Taints {
			if taint.Key != corev1.TaintNodeUnschedulable {
				pod.Spec.Tolerations = append(pod.Spec.Tolerations,
					corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists})
			}
		}
	}
	pod.Namespace, pod.Name = claim.Namespace, "a pod of claim "+claim.String()
	return []*corev1.Pod{pod}
}

func stopping(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

func barred(pod *corev1.Pod, node *corev1.Node) string {
	filter := eligible.For(&pod.Spec)
	if !filter.Selects(node) {
		return "its node selector or affinity rules that node out"
	}
	if why := filter.Barred(node); why != "" {
		return "that node " + why
	}
	return ""
}

// tied says what else keeps a pod from changing node.
func (c *Cluster) tied(pod *corev1.Pod, node *corev1.Node) string {
	if Pinned(pod) {
		return "its template sets nodeName"
	}
	for _, name := range claims.Of(pod) {
		claim := c.claimNamed(pod.Namespace, name)
		if claim == nil || metav1.IsControlledBy(claim, pod) {
			continue
		}
		pv := c.PVs[claim.Spec.VolumeName]
		if _, ours := volumes.Locate(pv); pv != nil && !ours && pvhelper.CheckNodeAffinity(pv, node.Labels) != nil {
			return "its claim " + name + " is another provisioner's, and cannot be used there"
		}
	}
	return ""
}

// heading gives the node that each moving claim goes to.
func (c *Cluster) heading() map[string]string {
	nodes := map[string]string{}
	for _, m := range c.Fleet {
		for i := range m.Ledger.Spec.Reservations {
			if r := &m.Ledger.Spec.Reservations[i]; r.Move != nil {
				nodes[r.Claim.String()] = r.Move.To.Node
			}
		}
	}
	for claim, node := range c.planned {
		nodes[claim] = node
	}
	return nodes
}

// breaksSpread holds a task to its spread, which counts data and not pods.
func (c *Cluster) breaksSpread(claim berth.ClaimRef, node *corev1.Node) string {
	t := c.taskOf(claim.Namespace, claim.Task)
	if t == nil {
		return ""
	}
	homes, heading := map[int32]*corev1.Node{}, c.heading()
	for _, m := range c.Fleet {
		for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
			other, live := r.Claim, c.Claims[r.Claim.UID]
			peer := other.Namespace == claim.Namespace && other.Task == claim.Task && other.Index != claim.Index
			if peer && r.State != berth.Released && live != nil && !claims.Superseded(live) {
				homes[other.Index] = c.machine(cmp.Or(heading[other.String()], m.Node.Name)).Object
			}
		}
	}
	for _, rule := range t.Spec.Spread {
		domain, labelled := node.Labels[rule.TopologyKey]
		var count int32
		for _, home := range homes {
			if home != nil && home.Labels[rule.TopologyKey] == domain {
				count++
			}
		}
		if !labelled || count >= rule.Max {
			return fmt.Sprintf("its task's spread over %s allows no further instance there", rule.TopologyKey)
		}
	}
	return ""
}

// requestsOf counts the pod itself too, as a node's allocatable resources do.
func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resource.PodRequests(pod, resource.PodResourcesOptions{})
	requests[corev1.ResourcePods] = volumes.Quantity(1)
	return requests
}

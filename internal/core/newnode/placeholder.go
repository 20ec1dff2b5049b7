package newnode

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
)

// Name is that of the placeholder for a task or a pod.
func Name(owner types.UID) string { return berth.PlaceholderPrefix + string(owner) }

// placeholder is in the need's own namespace, under its quota and policies. It has no labels that a Service
// could select, and no priority with which it could preempt.
func placeholder(need *Need, kind berth.NewNode, present []*corev1.Node, namespace string) *corev1.Pod {
	name, from := Name(need.Owner.UID), need.Pod.Spec.DeepCopy()
	// The kubelet waits for this ConfigMap, which nobody makes, so no image is pulled and nothing runs.
	missing := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: need.Pod.Namespace, Name: name, OwnerReferences: []metav1.OwnerReference{need.Owner},
		},
		Spec: corev1.PodSpec{
			InitContainers: idle(from.InitContainers), Containers: idle(from.Containers), Resources: from.Resources,
			Volumes:      []corev1.Volume{{Name: "never", VolumeSource: corev1.VolumeSource{ConfigMap: missing}}},
			NodeSelector: labels.Merge(from.NodeSelector, kind.Labels), Tolerations: from.Tolerations,
			Affinity: cmp.Or(from.Affinity, &corev1.Affinity{}), TopologySpreadConstraints: from.TopologySpreadConstraints,
			RuntimeClassName: from.RuntimeClassName, SecurityContext: from.SecurityContext,
			AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(0)),
		},
	}
	for i, class := range need.Classes {
		// Volumes may share a class, whose terms would multiply if they were required twice.
		if class != nil && !slices.Contains(need.Classes[:i], class) {
			cluster.RequireNodes(&pod.Spec, nodeTerms(class.AllowedTopologies)...)
		}
	}
	if kind.Autoscaler == berth.AutoscalerKarpenter {
		avoidAgents(pod.Spec.Affinity, namespace)
	} else {
		avoidNodes(&pod.Spec, present)
	}
	return pod
}

func idle(containers []corev1.Container) (out []corev1.Container) {
	for _, c := range containers {
		out = append(out, corev1.Container{
			Name: c.Name, Image: c.Image, SecurityContext: c.SecurityContext, RestartPolicy: c.RestartPolicy,
			Command:      []string{"/berth-placeholder"},
			Resources:    corev1.ResourceRequirements{Requests: c.Resources.Requests, Limits: c.Resources.Limits},
			VolumeMounts: []corev1.VolumeMount{{Name: "never", MountPath: "/never"}},
		})
	}
	return out
}

// avoidNodes suits the Cluster Autoscaler. Its model of a new node has the labels and the DaemonSet pods of an
// existing one, and differs only in the hostname.
func avoidNodes(spec *corev1.PodSpec, nodes []*corev1.Node) {
	var hostnames []string
	for _, node := range nodes {
		hostnames = append(hostnames, cmp.Or(node.Labels[corev1.LabelHostname], node.Name))
	}
	slices.Sort(hostnames)
	cluster.RequireHostnames(spec, corev1.NodeSelectorOpNotIn, hostnames)
}

// avoidAgents suits Karpenter, which passes over any pod that names hostnames, and sees no pods on a new node.
func avoidAgents(a *corev1.Affinity, namespace string) {
	agents := map[string]string{diagnosis.LabelName: diagnosis.Name, diagnosis.LabelComponent: "agent"}
	a.PodAntiAffinity = cmp.Or(a.PodAntiAffinity, &corev1.PodAntiAffinity{})
	terms := &a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*terms = append(*terms, corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchLabels: agents},
		Namespaces:    []string{namespace}, TopologyKey: corev1.LabelHostname,
	})
}

func nodeTerms(topologies []corev1.TopologySelectorTerm) (terms []corev1.NodeSelectorTerm) {
	for _, topology := range topologies {
		var term corev1.NodeSelectorTerm
		for _, need := range topology.MatchLabelExpressions {
			in := corev1.NodeSelectorRequirement{Key: need.Key, Operator: corev1.NodeSelectorOpIn, Values: need.Values}
			term.MatchExpressions = append(term.MatchExpressions, in)
		}
		terms = append(terms, term)
	}
	return terms
}

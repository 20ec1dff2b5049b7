// Package autoscalers tries Berth's placeholder pods on the autoscalers' own scheduling code.
package autoscalers

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/newnode"
	"berth.dev/berth/test/sample"
)

const instanceType = "default-instance-type"

// scene is a node with CPU to spare and a full disk, its agent, and a pod that waits for disk.
type scene struct {
	node        *corev1.Node
	agent       *corev1.Pod
	waiting     *corev1.Pod
	placeholder *corev1.Pod
}

func newScene(autoscaler berth.Autoscaler) scene {
	full, pool := sample.Machine("full", 100, sample.Volume("other", 100)), sample.Pool()
	s := scene{node: full.Object, agent: sample.Pod("agent")}
	s.node.Labels[corev1.LabelInstanceTypeStable], s.node.Spec.ProviderID = instanceType, "fake:///full"
	s.node.Status.Allocatable = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("10"),
	}
	s.node.Status.Capacity = s.node.Status.Allocatable
	s.agent.Namespace, s.agent.Spec.NodeName = "berth-system", s.node.Name
	s.agent.Labels = map[string]string{diagnosis.LabelName: diagnosis.Name, diagnosis.LabelComponent: "agent"}
	s.agent.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Controller: new(true)}}
	pool.Spec.NewNodes = []berth.NewNode{{
		Autoscaler: autoscaler, Labels: map[string]string{corev1.LabelInstanceTypeStable: instanceType},
		Disks: []berth.NewDisk{{Path: "/mnt/p", Capacity: resource.MustParse("100Mi")}},
	}}
	w := &newnode.World{
		Pools: map[string]cluster.Pool{pool.Name: pool}, Fleet: sample.Fleet(full), Nodes: []*corev1.Node{s.node},
		Namespace: s.agent.Namespace,
	}
	demand := sample.Demand(sample.Claim("data", 50))
	cpu := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	demand.Pod.Spec.Containers = []corev1.Container{{Name: "db", Resources: corev1.ResourceRequirements{Requests: cpu}}}
	s.waiting, s.placeholder = demand.Pod, newnode.Decide(w, newnode.OfPod(demand, w.Fleet), time.Now())
	s.waiting.Spec.Volumes, s.placeholder.UID = nil, "placeholder"
	for _, pod := range []*corev1.Pod{s.waiting, s.placeholder} {
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}
	}
	return s
}

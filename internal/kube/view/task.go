package view

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
)

// TaskClaims lists the claims whose names and labels both say that they are a task's.
func (in *Reading) TaskClaims(task client.ObjectKey) []*corev1.PersistentVolumeClaim {
	labelled := All[corev1.PersistentVolumeClaim](in, client.InNamespace(task.Namespace), in.ofTask(task.Name))
	return slices.DeleteFunc(labelled, func(c *corev1.PersistentVolumeClaim) bool {
		return claims.Ref(c).Task != task.Name
	})
}

// TaskPods does the same for pods, and returns those that run its hooks apart.
func (in *Reading) TaskPods(task client.ObjectKey) (pods, hooks []*corev1.Pod) {
	for _, pod := range All[corev1.Pod](in, client.InNamespace(task.Namespace), in.ofTask(task.Name)) {
		switch id, labelled := claims.InstanceOf(pod.Labels); {
		case !labelled || !instance.Ownable(pod, task.Name):
		case pod.Name == id.PodName():
			pods = append(pods, pod)
		case pod.Name == id.HookName():
			hooks = append(hooks, pod)
		}
	}
	return pods, hooks
}

// Volumes follows each claim to its disk.
func (in *Reading) Volumes(list []*corev1.PersistentVolumeClaim) []cluster.Volume {
	volumes := make([]cluster.Volume, len(list))
	for i, c := range list {
		volumes[i] = in.Volume(c)
	}
	return volumes
}

// Task reads what a prediction for a task rests on. The task need not exist.
func (in *Reading) Task(t *berth.StatefulTask) *instance.World {
	own := in.Volumes(in.TaskClaims(client.ObjectKeyFromObject(t)))
	return &instance.World{Task: t, Volumes: own, Pools: in.Pools(), Fleet: in.Fleet(), Has: plan.ReadFleet}
}

// ofTask selects a task's objects by their label, for which the cache has an index.
func (in *Reading) ofTask(name string) client.ListOption {
	if in.IsCached() {
		return client.MatchingFields{byTask: name}
	}
	return client.MatchingLabels{berth.LabelTask: name}
}

// Revisions lists a task's ControllerRevisions.
func (in *Reading) Revisions(task client.ObjectKey) []*appsv1.ControllerRevision {
	return All[appsv1.ControllerRevision](in, client.InNamespace(task.Namespace), in.ofTask(task.Name))
}

package view

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
)

// TaskClaims lists the claims whose names and labels both say that they are a task's. The option
// selects them: by the index ByTask in a cache, and otherwise by label.
func TaskClaims(
	ctx context.Context, from client.Reader, task client.ObjectKey, ofTask client.ListOption,
) ([]*corev1.PersistentVolumeClaim, error) {
	labelled, err := List[corev1.PersistentVolumeClaim](ctx, from, client.InNamespace(task.Namespace), ofTask)
	return slices.DeleteFunc(labelled, func(c *corev1.PersistentVolumeClaim) bool {
		return claims.Ref(c).Task != task.Name
	}), err
}

// TaskPods does the same for pods, and returns those that run its hooks apart.
func TaskPods(
	ctx context.Context, from client.Reader, task client.ObjectKey, ofTask client.ListOption,
) (pods, hooks []*corev1.Pod, err error) {
	all, err := List[corev1.Pod](ctx, from, client.InNamespace(task.Namespace), ofTask)
	for _, pod := range all {
		switch id, labelled := claims.InstanceOf(pod.Labels); {
		case !labelled || !instance.Ownable(pod, task.Name):
		case pod.Name == id.PodName():
			pods = append(pods, pod)
		case pod.Name == id.HookName():
			hooks = append(hooks, pod)
		}
	}
	return pods, hooks, err
}

// Volumes follows each claim to its disk.
func (v *View) Volumes(ctx context.Context, list []*corev1.PersistentVolumeClaim) ([]cluster.Volume, error) {
	volumes := make([]cluster.Volume, len(list))
	for i, c := range list {
		var err error
		if volumes[i], err = v.Volume(ctx, c); err != nil {
			return nil, err
		}
	}
	return volumes, nil
}

// Task reads what a prediction for a task rests on. The task need not exist.
func (v *View) Task(ctx context.Context, t *berth.StatefulTask) (*instance.World, error) {
	w := &instance.World{Task: t, Has: plan.ReadFleet}
	list, err := TaskClaims(ctx, v, client.ObjectKeyFromObject(t), client.MatchingLabels{berth.LabelTask: t.Name})
	if err != nil {
		return nil, err
	}
	if w.Volumes, err = v.Volumes(ctx, list); err != nil {
		return nil, err
	}
	if w.Pools, err = v.Pools(ctx); err != nil {
		return nil, err
	}
	w.Fleet, err = v.Fleet(ctx)
	return w, err
}

package view

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/core/workloads"
)

const podsPerPage = 500

// ForMove reads what choosing a target rests on, with the claims and workloads of one namespace, or of all.
// The view must read from the API server itself; pvs and pools may come from a cache.
func (v *View) ForMove(
	ctx context.Context, pvs client.Reader, pools map[string]cluster.Pool, namespace string,
) (c *route.Cluster, err error) {
	c = route.NewCluster()
	c.Pools = pools
	if c.Pods, err = PodsForMove(ctx, v, ""); err != nil {
		return nil, err
	}
	if _, err := addClaimsAndWorkloads(ctx, v, c, namespace); err != nil {
		return nil, err
	}
	volumes, err := List[corev1.PersistentVolume](ctx, pvs)
	if err != nil {
		return nil, err
	}
	for _, pv := range volumes {
		c.PVs[pv.Name] = pv
	}
	// Last, so that the ledgers are as fresh as can be when they are written.
	c.Fleet, err = v.Fleet(ctx)
	return c, err
}

// AddNamespace adds a namespace's claims and workloads from the API server, and the claims' PersistentVolumes
// from the view.
func (v *View) AddNamespace(ctx context.Context, live client.Reader, c *route.Cluster, namespace string) error {
	claims, err := addClaimsAndWorkloads(ctx, live, c, namespace)
	if err != nil {
		return err
	}
	for _, claim := range claims {
		pv, err := Find[corev1.PersistentVolume](ctx, v, "", claim.Spec.VolumeName)
		if err != nil {
			return err
		}
		if pv != nil {
			c.PVs[pv.Name] = pv
		}
	}
	return nil
}

// addClaimsAndWorkloads adds those of a namespace, or of all, and returns the claims.
func addClaimsAndWorkloads(
	ctx context.Context, live client.Reader, c *route.Cluster, namespace string,
) ([]*corev1.PersistentVolumeClaim, error) {
	added, claimsErr := List[corev1.PersistentVolumeClaim](ctx, live, client.InNamespace(namespace))
	tasks, tasksErr := List[berth.StatefulTask](ctx, live, client.InNamespace(namespace))
	if err := errors.Join(claimsErr, tasksErr); err != nil {
		return nil, err
	}
	others, err := listWorkloads(ctx, live, namespace)
	if err != nil {
		return nil, err
	}
	c.Workloads = append(c.Workloads, others...)
	for _, claim := range added {
		c.Claims[claim.UID] = claim
	}
	c.Tasks = append(c.Tasks, tasks...)
	return added, nil
}

// PodsForMove lists the pods of a namespace, or of all, from the API server. It keeps only what says where
// a pod can run and whether it does, since there may be very many.
func PodsForMove(ctx context.Context, live client.Reader, namespace string) (pods []*corev1.Pod, err error) {
	for next := ""; ; {
		var page corev1.PodList
		err := live.List(ctx, &page, client.InNamespace(namespace), client.Limit(podsPerPage), client.Continue(next))
		if err != nil {
			return nil, err
		}
		for _, pod := range page.Items {
			pods = append(pods, schedulingPart(pod))
		}
		if next = page.Continue; next == "" {
			return pods, nil
		}
	}
}

// PodsOn lists a node's pods, whole, from the API server.
func PodsOn(ctx context.Context, live client.Reader, node string) ([]*corev1.Pod, error) {
	return List[corev1.Pod](ctx, live, client.MatchingFields{"spec.nodeName": node})
}

func schedulingPart(pod corev1.Pod) *corev1.Pod {
	pod.Spec.Volumes = trimPodSpec(&pod).Volumes
	if len(pod.Spec.Volumes) == 0 {
		pod.Status = corev1.PodStatus{Phase: pod.Status.Phase}
	}
	if len(pod.Spec.Volumes) == 0 || !route.Pinned(&pod) {
		pod.ManagedFields = nil
	}
	pod.Annotations = stoppedBy(&pod)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{
				Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy,
			}
			if workloads.Privileged(&c) {
				containers[i].SecurityContext, containers[i].VolumeMounts = c.SecurityContext, c.VolumeMounts
			}
		}
	}
	return &pod
}

// stoppedBy is the one annotation that a move reads on a pod.
func stoppedBy(pod *corev1.Pod) map[string]string {
	if uid := pod.Annotations[berth.AnnotationStoppedBy]; uid != "" {
		return map[string]string{berth.AnnotationStoppedBy: uid}
	}
	return nil
}

// MovesOf lists the moves that a drain has started.
func MovesOf(ctx context.Context, from client.Reader, drain *berth.VolumeOperation) ([]*berth.VolumeOperation, error) {
	ops, err := List[berth.VolumeOperation](ctx, from, client.MatchingLabels{berth.LabelDrain: string(drain.UID)})
	return slices.DeleteFunc(ops, func(op *berth.VolumeOperation) bool {
		return op.Spec.Move == nil || !metav1.IsControlledBy(op, drain)
	}), err
}

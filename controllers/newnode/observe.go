package newnode

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/newnode"
	"berth.dev/berth/internal/kube/view"
)

func (r *reconciler) observe(
	ctx context.Context, pools map[string]cluster.Pool,
) (w *newnode.World, needs []*newnode.Need, err error) {
	w = &newnode.World{Pools: pools, Namespace: r.namespace}
	if w.Fleet, err = r.View.Fleet(ctx); err != nil {
		return nil, nil, err
	}
	if w.Nodes, err = view.List[corev1.Node](ctx, r.View); err != nil {
		return nil, nil, err
	}
	tasks, err := view.List[berth.StatefulTask](ctx, r.View)
	if err != nil {
		return nil, nil, err
	}
	for _, t := range tasks {
		if !newnode.Waits(t) {
			continue
		}
		if need := newnode.OfTask(t, pools, time.Now()); need != nil {
			needs = append(needs, need)
		}
	}
	r.whole, r.read = r.read, map[types.UID]*corev1.Pod{}
	pods, err := r.View.Unscheduled(ctx)
	for _, pod := range pods {
		need, err := r.needOf(ctx, w, pod)
		if err != nil {
			return nil, nil, err
		}
		if need != nil {
			needs = append(needs, need)
		}
	}
	return w, needs, err
}

func (r *reconciler) needOf(ctx context.Context, w *newnode.World, pod *corev1.Pod) (*newnode.Need, error) {
	young := time.Since(pod.CreationTimestamp.Time) < r.grace
	if young || pod.Labels[berth.LabelTask] != "" || pod.DeletionTimestamp != nil {
		return nil, nil
	}
	d, err := r.View.Demand(ctx, pod, w.Pools)
	if err != nil || !newnode.MayNeed(d, w.Pools) {
		return nil, err
	}
	// The cache has neither its containers nor its conditions.
	whole := r.whole[pod.UID]
	if whole == nil || whole.ResourceVersion != pod.ResourceVersion {
		if whole, err = view.Find[corev1.Pod](ctx, r.Live, pod.Namespace, pod.Name); whole == nil {
			return nil, err
		}
	}
	r.read[pod.UID], d.Pod = whole, whole
	return newnode.OfPod(d, w.Fleet), nil
}

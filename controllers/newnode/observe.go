package newnode

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/newnode"
	"berth.dev/berth/internal/kube/view"
)

// observe fills in a world that has its pools, and lists what waits in it.
func (r *reconciler) observe(in *view.Reading, w *newnode.World) (needs []*newnode.Need) {
	w.Fleet, w.Nodes = in.Fleet(), view.All[corev1.Node](in)
	for _, t := range view.All[berth.StatefulTask](in) {
		if newnode.Waits(t) {
			needs = append(needs, newnode.OfTask(t, w.Pools, time.Now()))
		}
	}
	r.whole, r.read = r.read, map[types.UID]*corev1.Pod{}
	for _, pod := range in.Unscheduled() {
		needs = append(needs, r.needOf(in, w, pod))
	}
	return slices.DeleteFunc(needs, func(need *newnode.Need) bool { return need == nil })
}

func (r *reconciler) needOf(in *view.Reading, w *newnode.World, pod *corev1.Pod) *newnode.Need {
	young := time.Since(pod.CreationTimestamp.Time) < r.grace
	if young || pod.Labels[berth.LabelTask] != "" || pod.DeletionTimestamp != nil {
		return nil
	}
	d := in.Demand(pod, w.Pools)
	if !newnode.MayNeed(d, w.Pools) {
		return nil
	}
	// The cache has neither its containers nor its conditions.
	whole := r.whole[pod.UID]
	if whole == nil || whole.ResourceVersion != pod.ResourceVersion {
		if whole = view.One[corev1.Pod](in.Live(), pod.Namespace, pod.Name); whole == nil {
			return nil
		}
	}
	r.read[pod.UID], d.Pod = whole, whole
	return newnode.OfPod(d, w.Fleet)
}

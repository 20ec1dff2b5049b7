package task

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/kube/view"
)

// world is all that a decision for one task rests on.
type world struct {
	key client.ObjectKey
	// task is nil if there is none.
	task *berth.StatefulTask
	// pods and volumes are those whose names and labels both say that they are the task's.
	pods    []*corev1.Pod
	volumes []cluster.Volume
	// nodes holds the pods' nodes; nil for one that is gone.
	nodes map[string]*corev1.Node
	pools map[string]cluster.Pool
	// confirmed says that task, pods and claims came from the API server itself.
	confirmed       bool
	namespaceEnding bool
	priority        int32
	// restartClass is restartPriorityClassName, if that class exists.
	restartClass string

	stored []*appsv1.ControllerRevision
	// revisions holds the templates that pods can be made from. Current is not among them if the
	// API server refuses its pods.
	revisions map[string]*revision
	current   string

	// fleet is nil until a decision asks for it.
	fleet []cluster.Machine
	// The queue sets these: what those ahead of the task want, the last create that was refused,
	// and how often room had appeared before anything here was read.
	rivals  []want
	refused *issue
	wakes   uint64
}

func (w *world) ending() bool {
	return w.task == nil || w.task.DeletionTimestamp != nil || w.namespaceEnding
}

func (r *reconciler) observe(ctx context.Context, key client.ObjectKey, live bool) (w *world, err error) {
	w = &world{key: key, confirmed: live, nodes: map[string]*corev1.Node{}, wakes: r.queue.wakes.Load()}
	var from client.Reader = r.view
	var ofTask client.ListOption = client.MatchingFields{view.ByTask: key.Name}
	if live {
		from, ofTask = r.live, client.MatchingLabels{berth.LabelTask: key.Name}
	}
	if w.task, err = view.Find[berth.StatefulTask](ctx, from, key.Namespace, key.Name); err != nil {
		return nil, err
	}
	if !live {
		w.task = r.written.Newest(key, w.task)
	}
	if err := r.observePods(ctx, w, from, ofTask); err != nil {
		return nil, err
	}
	if err := r.observeClaims(ctx, w, from, ofTask); err != nil {
		return nil, err
	}
	// Only a deleted task's claims hang on whether its namespace is going.
	guard := client.Reader(r.view)
	if w.held() {
		guard = from
	}
	namespace, err := view.Find[corev1.Namespace](ctx, guard, "", key.Namespace)
	if err != nil {
		return nil, err
	}
	if w.namespaceEnding = namespace != nil && namespace.DeletionTimestamp != nil; w.ending() || live {
		return w, nil
	}
	if w.pools, err = r.view.Pools(ctx); err != nil {
		return nil, err
	}
	class, err := view.Find[schedulingv1.PriorityClass](ctx, r.view, "", w.task.Spec.Template.Spec.PriorityClassName)
	if class != nil {
		w.priority = class.Value
	}
	return w, err
}

func (r *reconciler) observePods(ctx context.Context, w *world, from client.Reader, ofTask client.ListOption) (err error) {
	var pods corev1.PodList
	if err := from.List(ctx, &pods, client.InNamespace(w.key.Namespace), ofTask, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		if i, ok := claims.InstanceOf(pod.Labels); !ok || i.PodName() != pod.Name || !ownable(pod, w.key.Name) {
			continue
		}
		w.pods = append(w.pods, pod)
		if name := pod.Spec.NodeName; name != "" {
			if w.nodes[name], err = view.Find[corev1.Node](ctx, r.view, "", name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reconciler) observeClaims(ctx context.Context, w *world, from client.Reader, ofTask client.ListOption) error {
	var list corev1.PersistentVolumeClaimList
	if err := from.List(ctx, &list, client.InNamespace(w.key.Namespace), ofTask, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing claims: %w", err)
	}
	for _, c := range cluster.Pointers(list.Items) {
		if claims.Ref(c).Task != w.key.Name {
			continue
		}
		held, err := r.view.Volume(ctx, c)
		if err != nil {
			return err
		}
		w.volumes = append(w.volumes, held)
	}
	return nil
}

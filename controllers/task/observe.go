package task

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/view"
)

// observation is a task's world, and what only the controller needs of it.
type observation struct {
	instance.World
	key      client.ObjectKey
	priority int32
	stored   []*appsv1.ControllerRevision
	// memory is nil for a task that is ending.
	memory *taskMemory
	// wakes is how often room had appeared before anything here was read.
	wakes uint64
}

// observe reads a task from the cache.
func (r *reconciler) observe(ctx context.Context, key client.ObjectKey) (*observation, error) {
	o := &observation{key: key, wakes: r.queue.wakes.Load()}
	o.Backoff = r.backoff
	if err := r.readObjects(ctx, o, r.View, client.MatchingFields{view.ByTask: key.Name}); err != nil {
		return nil, err
	}
	if o.Ending() {
		return o, nil
	}
	r.memory.recall(o)
	var err error
	if o.Pools, err = r.View.Pools(ctx); err != nil {
		return nil, err
	}
	class, err := view.Find[schedulingv1.PriorityClass](ctx, r.View, "", o.Task.Spec.Template.Spec.PriorityClassName)
	if class != nil {
		o.priority = class.Value
	}
	return o, err
}

// read makes the costly readings that a plan has asked for.
func (r *reconciler) read(ctx context.Context, o *observation, needs plan.Readings) (err error) {
	o.Has |= needs
	if needs&plan.ReadFleet != 0 {
		if o.Fleet, err = r.fleet.Get(ctx); err != nil {
			return err
		}
	}
	if needs&instance.ReadAdmitted != 0 {
		// A refusal is left to show when a real pod is made.
		if _, err := r.tryPod(ctx, o, o.Revisions[o.Current]); err != nil {
			return err
		}
	}
	if needs&plan.ReadLive != 0 {
		if err := r.readObjects(ctx, o, r.Live, client.MatchingLabels{berth.LabelTask: o.key.Name}); err != nil {
			return err
		}
		o.SandboxDied = r.memory.withoutSandbox(o.Pods, o.Hooks)
	}
	if needs&instance.ReadLiveNodes != 0 {
		return r.readLiveNodes(ctx, o)
	}
	return nil
}

// readObjects reads the task, its pods and its claims from one source, and follows them through the cache.
func (r *reconciler) readObjects(
	ctx context.Context, o *observation, from client.Reader, ofTask client.ListOption,
) (err error) {
	if o.Task, err = view.Find[berth.StatefulTask](ctx, from, o.key.Namespace, o.key.Name); err != nil {
		return err
	}
	if o.Pods, o.Hooks, err = view.TaskPods(ctx, from, o.key, ofTask); err != nil {
		return err
	}
	o.Nodes = map[string]*corev1.Node{}
	for _, pod := range slices.Concat(o.Pods, o.Hooks) {
		name := pod.Spec.NodeName
		if _, known := o.Nodes[name]; known || name == "" {
			continue
		}
		if o.Nodes[name], err = view.Find[corev1.Node](ctx, r.View, "", name); err != nil {
			return err
		}
	}
	own, err := view.TaskClaims(ctx, from, o.key, ofTask)
	if err != nil {
		return err
	}
	if o.Volumes, err = r.View.Volumes(ctx, own); err != nil {
		return err
	}
	if err := r.readSharers(ctx, o); err != nil {
		return err
	}
	// Only a deleted task's claims hang on whether its namespace is going.
	if !o.Finalizing() {
		from = r.View
	}
	namespace, err := view.Find[corev1.Namespace](ctx, from, "", o.key.Namespace)
	o.NamespaceEnding = namespace != nil && namespace.DeletionTimestamp != nil
	return err
}

func (r *reconciler) readSharers(ctx context.Context, o *observation) error {
	o.Sharers = nil
	for _, pod := range o.Pods {
		if pod.Spec.NodeName != "" {
			continue
		}
		for _, name := range claims.Of(pod) {
			users, err := r.View.Users(ctx, pod.Namespace, name)
			if err != nil {
				return err
			}
			for _, user := range users {
				if user.Labels[berth.LabelTask] != o.key.Name {
					o.Sharers = append(o.Sharers, user)
				}
			}
		}
	}
	return nil
}

// readLiveNodes reads every volume's node again, not only the lost ones: a cache that is behind can
// hide that many are lost, as well as that one is back.
func (r *reconciler) readLiveNodes(ctx context.Context, o *observation) error {
	machines := map[string]cluster.Machine{}
	for i := range o.Volumes {
		v := &o.Volumes[i]
		if v.NodeName == "" {
			continue
		}
		m, known := machines[v.NodeName]
		if !known {
			var err error
			if m, err = view.New(r.Live).Machine(ctx, v.NodeName); err != nil {
				return err
			}
			m.AgentDown = v.AgentDown
			machines[v.NodeName], o.Nodes[v.NodeName] = m, m.Object
		}
		v.Machine, v.Reservation = m, nil
		if m.Inventory != nil {
			v.Reservation = m.ForClaim(v.Claim.UID)
		}
	}
	return nil
}

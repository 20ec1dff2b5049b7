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
	in, o := r.View.Begin(ctx), &observation{key: key, wakes: r.queue.wakes.Load()}
	o.Backoff = r.backoff
	o.readObjects(in)
	if o.Ending() {
		return o, in.Err()
	}
	r.memory.recall(o)
	o.Pools = in.Pools()
	if class := view.One[schedulingv1.PriorityClass](in, "", o.Task.Spec.Template.Spec.PriorityClassName); class != nil {
		o.priority = class.Value
	}
	return o, in.Err()
}

// read makes the costly readings that a plan has asked for.
func (r *reconciler) read(ctx context.Context, o *observation, needs plan.Readings) error {
	in := r.View.Begin(ctx)
	o.Has |= needs
	if needs&plan.ReadFleet != 0 {
		o.Fleet = r.fleet.Get(in)
	}
	if needs&instance.ReadAdmitted != 0 {
		// A refusal is left to show when a real pod is made.
		_, err := r.tryPod(ctx, o, o.Revisions[o.Current])
		in.Note(err)
	}
	if needs&plan.ReadLive != 0 {
		o.readObjects(in.Live())
		o.SandboxDied = r.memory.withoutSandbox(o.Pods, o.Hooks)
	}
	if needs&instance.ReadLiveNodes != 0 {
		o.readLiveNodes(in.Live())
	}
	return in.Err()
}

// readObjects reads the task, its pods and its claims from one source, and follows them through the cache.
func (o *observation) readObjects(in *view.Reading) {
	cached := in.Cached()
	o.Task = view.One[berth.StatefulTask](in, o.key.Namespace, o.key.Name)
	o.Pods, o.Hooks = in.TaskPods(o.key)
	o.Nodes = map[string]*corev1.Node{}
	for _, pod := range slices.Concat(o.Pods, o.Hooks) {
		if name := pod.Spec.NodeName; name != "" && o.Nodes[name] == nil {
			o.Nodes[name] = view.One[corev1.Node](cached, "", name)
		}
	}
	o.Volumes = cached.Volumes(in.TaskClaims(o.key))
	o.readSharers(cached)
	// Only a deleted task's claims hang on whether its namespace is going.
	if !o.Finalizing() {
		in = cached
	}
	namespace := view.One[corev1.Namespace](in, "", o.key.Namespace)
	o.NamespaceEnding = namespace != nil && namespace.DeletionTimestamp != nil
}

func (o *observation) readSharers(in *view.Reading) {
	o.Sharers = nil
	own := func(user *corev1.Pod) bool { return user.Labels[berth.LabelTask] == o.key.Name }
	for _, pod := range o.Pods {
		if pod.Spec.NodeName != "" {
			continue
		}
		for _, name := range claims.Of(pod) {
			o.Sharers = append(o.Sharers, slices.DeleteFunc(in.Users(pod.Namespace, name), own)...)
		}
	}
}

// readLiveNodes reads every volume's node again, not only the lost ones: a cache that is behind can
// hide that many are lost, as well as that one is back.
func (o *observation) readLiveNodes(live *view.Reading) {
	machines := map[string]cluster.Machine{}
	for _, v := range cluster.Pointers(o.Volumes) {
		if v.NodeName == "" {
			continue
		}
		m, known := machines[v.NodeName]
		if !known {
			m = live.Machine(v.NodeName)
			machines[v.NodeName], o.Nodes[v.NodeName] = m, m.Object
		}
		v.Machine, v.Reservation = m, nil
		if m.Inventory != nil {
			v.Reservation = m.ForClaim(v.Claim.UID)
		}
	}
}

package view

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/cluster"
)

// Key is a request for one object.
func Key(namespace, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

// Keys requests names that have no namespace, and passes over an empty one.
func Keys(names ...string) (requests []reconcile.Request) {
	for _, name := range names {
		if name != "" {
			requests = append(requests, Key("", name))
		}
	}
	return requests
}

// KeysOf requests objects.
func KeysOf[T client.Object](objects []T) (requests []reconcile.Request) {
	for _, o := range objects {
		requests = append(requests, Key(o.GetNamespace(), o.GetName()))
	}
	return requests
}

// Changes maps each event to requests, given the object before and after; either may be nil. With
// a delay, a burst of events makes one reconcile.
func Changes[T client.Object](
	delay time.Duration, to func(ctx context.Context, before, after T) []reconcile.Request,
) handler.EventHandler {
	return ChangesAfter(func() time.Duration { return delay }, to)
}

// ChangesAfter is Changes with a delay that varies.
func ChangesAfter[T client.Object](
	delay func() time.Duration, to func(ctx context.Context, before, after T) []reconcile.Request,
) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	enqueue := func(ctx context.Context, q queue, before, after client.Object) {
		b, _ := before.(T)
		a, _ := after.(T)
		for _, request := range to(ctx, b, a) {
			q.AddAfter(request, delay())
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { enqueue(ctx, q, nil, e.Object) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { enqueue(ctx, q, e.ObjectOld, e.ObjectNew) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { enqueue(ctx, q, e.Object, nil) },
	}
}

// Itself requests the object.
func Itself(_ context.Context, o client.Object) []reconcile.Request {
	return []reconcile.Request{Key(o.GetNamespace(), o.GetName())}
}

// EveryNode requests each node, for a change that may concern them all.
func (v *View) EveryNode(ctx context.Context, _ client.Object) []reconcile.Request {
	nodes, _ := List[corev1.Node](ctx, v) // Reading a synced cache does not fail.
	return KeysOf(nodes)
}

// NodeChanged drops heartbeats.
var NodeChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	a, b := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	sameTaint := func(x, y corev1.Taint) bool { return x.MatchTaint(&y) && x.Value == y.Value }
	return a.UID != b.UID ||
		!maps.Equal(a.Labels, b.Labels) ||
		cluster.NodeLost(a) != cluster.NodeLost(b) ||
		a.Spec.Unschedulable != b.Spec.Unschedulable ||
		!slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, sameTaint) ||
		!equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable)
}}

// SpecChanged drops changes to an object's status.
var SpecChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration()
}}

// AfterStart drops the objects that a starting controller finds in the cache, and passes all that happens
// later. It is for a watch whose requests the controller's other watches all make at the start anyway. Its
// workers wait for the whole cache, so they see those objects. The map functions of other watches do not wait:
// if one of them lists this kind, it may miss some, and then this watch must pass them.
var AfterStart = predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }}

// AfterStartOr is AfterStart, but passes those of the objects that need a look of their own.
func AfterStartOr[T client.Object](needsLook func(T) bool) predicate.Predicate {
	return predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool {
		return !e.IsInInitialList || needsLook(e.Object.(T))
	}}
}

// Package copies ties each clone, snapshot and rollback to its source, and stops pods for those that ask.
package copies

import (
	"context"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/copies"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=get;list;watch;update
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=pods/eviction,verbs=create

// reconciler's requests are nodes.
type reconciler struct {
	client   client.Client
	live     client.Reader
	view     *view.View
	events   events.EventRecorder
	doer     write.Doer
	timeouts plan.Timeouts

	mu       sync.Mutex
	memories map[string]copies.Memory
}

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager, v *view.View, doer write.Doer, timeouts plan.Timeouts) error {
	r := &reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), view: v, events: mgr.GetEventRecorder("berth"),
		doer: doer, timeouts: timeouts, memories: map[string]copies.Memory{},
	}
	each := handler.EnqueueRequestsFromMapFunc
	return ctrl.NewControllerManagedBy(mgr).Named("copies").
		Watches(&berth.DiskLedger{}, each(r.ends)).
		Watches(&corev1.Node{}, each(r.ends), builder.WithPredicates(view.NodeChanged)).
		Watches(&corev1.Pod{}, each(r.nodeOfStopped)).
		Watches(&batchv1.Job{}, each(v.EveryNode)).
		WithOptions(retry.Controller(4, 10*time.Second)).
		Complete(r)
}

// ends requests a node that has a part in any copy, and the nodes at the other ends.
func (r *reconciler) ends(ctx context.Context, o client.Object) (requests []reconcile.Request) {
	nodes, _ := r.view.FillingFrom(ctx, o.GetName()) // Reading a synced cache does not fail.
	l, isLedger := o.(*berth.DiskLedger)
	if !isLedger {
		l, _ = view.Find[berth.DiskLedger](ctx, r.view, "", o.GetName())
	}
	if l != nil {
		nodes = append(nodes, copies.Peers(l)...)
	}
	if len(nodes) > 0 {
		nodes = append(nodes, o.GetName())
	}
	for _, node := range nodes {
		requests = append(requests, view.Key("", node))
	}
	return requests
}

func (r *reconciler) nodeOfStopped(ctx context.Context, o client.Object) []reconcile.Request {
	pod := o.(*corev1.Pod)
	if len(pod.Spec.Volumes) == 0 || (pod.DeletionTimestamp == nil && !claims.Ended(pod)) {
		return nil
	}
	l, _ := view.Find[berth.DiskLedger](ctx, r.view, "", pod.Spec.NodeName)
	if l == nil || len(copies.Peers(l)) == 0 {
		return nil
	}
	return []reconcile.Request{view.Key("", l.Name)}
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	w, err := r.observe(ctx, req.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	if w == nil {
		r.remember(req.Name, nil)
		return ctrl.Result{}, nil
	}
	r.mu.Lock()
	before := r.memories[req.Name]
	r.mu.Unlock()
	p := copies.Decide(w, before, r.timeouts.Open, time.Now())
	if err := r.act(ctx, p); apierrors.IsTooManyRequests(err) {
		// A disruption budget has changed since the dry run.
		return ctrl.Result{RequeueAfter: r.timeouts.Poll}, nil
	} else if err != nil {
		return retry.Result(0, err)
	}
	r.remember(req.Name, p.Memory)
	return ctrl.Result{RequeueAfter: p.Alarm.After}, nil
}

func (r *reconciler) remember(node string, memory copies.Memory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.memories[node] = memory; len(memory) == 0 {
		delete(r.memories, node)
	}
}

// observe returns nil for a node with no ledger to rely on.
func (r *reconciler) observe(ctx context.Context, node string) (w *copies.World, err error) {
	w = &copies.World{Pods: map[berth.VolumeID][]*corev1.Pod{}, Denied: map[types.UID]string{}}
	if w.Machine, err = r.view.Machine(ctx, node); err != nil || w.Inventory == nil || !w.Ledger.Authentic() {
		return nil, err
	}
	others, err := r.view.FillingFrom(ctx, node)
	if err != nil {
		return nil, err
	}
	others = slices.DeleteFunc(append(others, copies.Peers(w.Ledger)...), func(name string) bool { return name == node })
	if w.Fleet, err = r.view.Machines(ctx, others); err != nil {
		return nil, err
	}
	w.Fleet = append(w.Fleet, w.Machine)
	for _, res := range cluster.Pointers(w.Ledger.Spec.Reservations) {
		if ever, now := copies.Stopped(w.Machine, res); ever {
			if err := r.readPods(ctx, w, res, now); err != nil {
				return nil, err
			}
		}
	}
	if w.Uses, err = r.readUses(ctx, w.Unchecked()); err != nil {
		return nil, err
	}
	if w.Uninstalling, err = r.view.Uninstalling(ctx); err != nil {
		return nil, err
	}
	w.Pools, err = r.view.Pools(ctx)
	return w, err
}

func (r *reconciler) readUses(ctx context.Context, of []*berth.Reservation) (map[berth.VolumeID]copies.Use, error) {
	uses := map[berth.VolumeID]copies.Use{}
	for _, res := range of {
		claim, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.live, res.Claim.Namespace, res.Claim.Name)
		if err != nil {
			return nil, err
		}
		pods, err := r.view.PodsOfClaim(ctx, r.live, res.Claim)
		if err != nil {
			return nil, err
		}
		uses[res.ID] = copies.Use{Claim: claim, Pods: pods}
	}
	return uses, nil
}

// readPods reads a volume's pods whole, since the cache does not have their owners.
func (r *reconciler) readPods(ctx context.Context, w *copies.World, res *berth.Reservation, try bool) error {
	users, err := r.view.Users(ctx, res.Claim.Namespace, res.Claim.Name)
	if err != nil {
		return err
	}
	for _, user := range users {
		pod, err := view.Find[corev1.Pod](ctx, r.live, user.Namespace, user.Name)
		if err != nil {
			return err
		}
		if pod == nil || pod.UID != user.UID || pod.Spec.NodeName == "" || claims.Ended(pod) {
			continue
		}
		if w.Pods[res.ID] = append(w.Pods[res.ID], pod); try && pod.DeletionTimestamp == nil && !claims.Awaited(pod) {
			if w.Denied[pod.UID], err = write.TryEviction(ctx, r.client, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reconciler) act(ctx context.Context, p *copies.Plan) error {
	if p.Forbidden != nil {
		return p.Forbidden
	}
	for _, l := range p.Ledgers {
		if err := r.doer.Ledgers.Update(ctx, l, nil); err != nil {
			return err
		}
	}
	for _, n := range p.Notices {
		write.Event(r.events, n)
	}
	for _, pod := range p.Evict {
		if err := write.Evict(ctx, r.client, pod); err != nil {
			return err
		}
	}
	return nil
}

// Package capacity tells the scheduler the largest volume that each node can take from each pool.
// The figure only steers; the ledger decides.
package capacity

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=storage.k8s.io,resources=csistoragecapacities,verbs=list;watch;create;patch;delete,namespace=berth-system

const (
	byNode = "berth.node"
	// settle lets a burst of reservations make one write.
	settle = 100 * time.Millisecond
)

type reconciler struct {
	client    client.Client
	view      *view.View
	namespace string
	pace      *retry.Pace
}

// Setup adds the controller to a manager. Its objects go in the given namespace.
func Setup(ctx context.Context, mgr ctrl.Manager, v *view.View, namespace string) error {
	node := func(o client.Object) string { return o.GetAnnotations()[berth.AnnotationNode] }
	if err := mgr.GetFieldIndexer().IndexField(ctx, &storagev1.CSIStorageCapacity{}, byNode, func(o client.Object) []string { return []string{node(o)} }); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).Named("capacity").
		Watches(&berth.DiskLedger{}, view.Changes(settle, func(_ context.Context, before, after *berth.DiskLedger) []reconcile.Request {
			if after == nil {
				after = before
			}
			return []reconcile.Request{view.Key("", after.Name)}
		})).
		Watches(&storagev1.CSIStorageCapacity{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			if node(o) == "" {
				return nil
			}
			return []reconcile.Request{view.Key("", node(o))}
		})).
		Watches(&berth.DiskPool{}, handler.EnqueueRequestsFromMapFunc(v.EveryNode), builder.WithPredicates(view.SpecChanged)).
		Watches(&storagev1.StorageClass{}, handler.EnqueueRequestsFromMapFunc(v.EveryNode)).
		WithOptions(retry.Controller(4, time.Minute)).
		Complete(&reconciler{mgr.GetClient(), v, namespace, &retry.Pace{Every: time.Second, Burst: 2}})
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if wait := r.pace.Wait(req.Name, time.Now()); wait > 0 {
		return ctrl.Result{RequeueAfter: wait}, nil
	}
	inv, err := r.view.Inventory(ctx, req.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	pools, err := r.view.Pools(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	var existing storagev1.CSIStorageCapacityList
	if err := r.client.List(ctx, &existing, client.MatchingFields{byNode: req.Name}); err != nil {
		return ctrl.Result{}, err
	}
	wanted := offers(inv, pools, r.namespace)
	var outcomes []error
	for _, have := range cluster.Pointers(existing.Items) {
		want := wanted[have.Name]
		delete(wanted, have.Name)
		if want == nil {
			outcomes = append(outcomes, write.Delete(ctx, r.client, have))
		} else if !equality.Semantic.DeepEqual(have.MaximumVolumeSize, want.MaximumVolumeSize) || !equality.Semantic.DeepEqual(have.Capacity, want.Capacity) {
			outcomes = append(outcomes, write.Patch(ctx, r.client, have, func(c *storagev1.CSIStorageCapacity) {
				c.Capacity, c.MaximumVolumeSize = want.Capacity, want.MaximumVolumeSize
			}))
		}
	}
	for _, want := range wanted {
		outcomes = append(outcomes, r.client.Create(ctx, want))
	}
	if len(outcomes) > 0 {
		r.pace.Spend(req.Name, time.Now())
	}
	return retry.Result(0, errors.Join(outcomes...))
}

func offers(inv *inventory.Inventory, pools map[string]cluster.Pool, namespace string) map[string]*storagev1.CSIStorageCapacity {
	wanted := map[string]*storagev1.CSIStorageCapacity{}
	if inv == nil || inv.Ledger.Spec.Hostname == "" {
		return wanted
	}
	l := inv.Ledger
	for _, d := range l.Status.Disks {
		pool, exists := pools[d.Pool]
		// The topology cannot be changed in place, so the hostname is part of the name.
		name := fmt.Sprintf("berth-%.12x", sha256.Sum256([]byte(d.Pool+"/"+l.Name+"/"+l.Spec.Hostname)))
		if !exists || pool.Closed() != "" || wanted[name] != nil {
			continue
		}
		largest := inv.Node.Largest(d.Pool)
		// Never a sum. Both fields are set because the scheduler's scoring dereferences capacity.
		size := ptr.To(volumes.Quantity(max(largest.Firm, largest.Revocable)))
		wanted[name] = &storagev1.CSIStorageCapacity{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: name, OwnerReferences: []metav1.OwnerReference{pool.Reference()},
				Labels: map[string]string{berth.LabelPool: d.Pool}, Annotations: map[string]string{berth.AnnotationNode: l.Name},
			},
			StorageClassName: d.Pool, Capacity: size, MaximumVolumeSize: size,
			NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: l.Spec.Hostname}},
		}
	}
	return wanted
}

// Package nodemark keeps autoscalers from removing a node that holds volumes.
package nodemark

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=patch

// Marks are the annotations that the cluster autoscaler and Karpenter obey.
var Marks = []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}

type reconciler struct {
	client client.Client
	view   *view.View
}

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager, v *view.View) error {
	return ctrl.NewControllerManagedBy(mgr).Named("nodemark").
		For(&corev1.Node{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&berth.DiskLedger{}, &handler.EnqueueRequestForObject{}).
		WithOptions(retry.Controller(2, time.Minute)).
		Complete(&reconciler{mgr.GetClient(), v})
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	node, err := view.Find[corev1.Node](ctx, r.view, "", req.Name)
	if node == nil {
		return ctrl.Result{}, err
	}
	holds, err := r.holdsData(ctx, node.Name)
	if err != nil {
		return ctrl.Result{}, err
	}
	marked := mark(node.Annotations, holds)
	if maps.Equal(marked, node.Annotations) {
		return ctrl.Result{}, nil
	}
	err = write.Patch(ctx, r.client, node, func(n *corev1.Node) { n.Annotations = marked })
	return retry.Result(0, client.IgnoreNotFound(err))
}

// holdsData counts trash and orphans too, since they can be restored.
func (r *reconciler) holdsData(ctx context.Context, node string) (bool, error) {
	inv, err := r.view.Inventory(ctx, node)
	if err != nil {
		return false, err
	}
	if inv != nil && (len(inv.Ledger.Spec.Reservations) > 0 || len(inv.Orphans) > 0) {
		return true, nil
	}
	// A ledger that is being rebuilt is no sign of an empty node.
	pvs, err := r.view.VolumesOn(ctx, node)
	bound := func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == corev1.VolumeBound }
	return slices.ContainsFunc(pvs, bound), err
}

// mark returns a node's annotations as they should be. Berth lists the marks that it set, and
// touches no others.
func mark(annotations map[string]string, holds bool) map[string]string {
	meta := metav1.ObjectMeta{Annotations: maps.Clone(annotations)}
	before := strings.Split(annotations[berth.AnnotationMarks], ",")
	var own []string
	for _, key := range Marks {
		value, present := annotations[key]
		switch ours := slices.Contains(before, key) && value == "true"; {
		case holds && (ours || !present):
			own = append(own, key)
			metav1.SetMetaDataAnnotation(&meta, key, "true")
		case ours:
			delete(meta.Annotations, key)
		}
	}
	delete(meta.Annotations, berth.AnnotationMarks)
	if len(own) > 0 {
		metav1.SetMetaDataAnnotation(&meta, berth.AnnotationMarks, strings.Join(own, ","))
	}
	return meta.Annotations
}

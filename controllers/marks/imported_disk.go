package marks

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=list;watch;patch
// +kubebuilder:rbac:groups="",resources=nodes,verbs=list;watch
// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=list;watch

// maxPause is the longest between two looks at a disk. Ledgers change too often to be watched for this.
const maxPause = 5 * time.Minute

// setupImportedDisks has the old PersistentVolume of a disk that was imported whole held. Without that, a
// provisioner that discovers disks offers the disk again, and wipes it when its next claim goes.
func (m *marker) setupImportedDisks() error {
	concerned := predicate.NewPredicateFuncs(func(o client.Object) bool { return lacksHold(o) || waitsToGo(o) })
	return m.Controller("importeddisk", 1, time.Minute).
		For(&corev1.PersistentVolume{}, builder.WithPredicates(concerned)).
		Complete(reconcile.Func(m.keepHold))
}

// lacksHold is true of one that an earlier release imported.
func lacksHold(pv client.Object) bool {
	return pv.GetAnnotations()[berth.AnnotationImported] != "" && pv.GetDeletionTimestamp() == nil &&
		!controllerutil.ContainsFinalizer(pv, berth.FinalizerImportedDisk)
}

func waitsToGo(pv client.Object) bool {
	return pv.GetDeletionTimestamp() != nil && controllerutil.ContainsFinalizer(pv, berth.FinalizerImportedDisk)
}

func (m *marker) keepHold(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	pv, err := view.Find[corev1.PersistentVolume](ctx, m.View, "", req.Name)
	switch {
	case pv != nil && lacksHold(pv):
		return m.hold(ctx, pv)
	case pv != nil && waitsToGo(pv):
		return m.release(ctx, pv)
	default:
		return ctrl.Result{}, err
	}
}

func (m *marker) hold(ctx context.Context, pv *corev1.PersistentVolume) (ctrl.Result, error) {
	// That of an imported directory names no disk, and its import is about to delete it.
	if use, err := useOfDisk(ctx, m.View, pv); err != nil || use.Volume == "" {
		return retry.Result(maxPause, err)
	}
	hold := plan.AddFinalizer{Object: pv, Name: berth.FinalizerImportedDisk}
	return retry.Result(0, client.IgnoreNotFound(m.Doer.DoOne(ctx, hold)))
}

func (m *marker) release(ctx context.Context, pv *corev1.PersistentVolume) (ctrl.Result, error) {
	use, err := useOfDisk(ctx, m.View, pv)
	if err == nil && use.Free() {
		use, err = useOfDisk(ctx, m.View.Through(m.Live), pv)
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	if !use.Free() {
		m.warn(pv, use)
		return ctrl.Result{RequeueAfter: min(max(time.Since(pv.DeletionTimestamp.Time)/4, m.pause), maxPause)}, nil
	}
	return retry.Result(0, m.Doer.DoOne(ctx, plan.RemoveFinalizer{Object: pv, Name: berth.FinalizerImportedDisk}))
}

func (m *marker) warn(pv *corev1.PersistentVolume, use lifecycle.DiskUse) {
	has := "may have a volume of Berth's"
	if use.Volume != "" {
		has = fmt.Sprintf("has Berth's volume %s on %s", use.Volume, use.Node)
	}
	m.Doer.Warn(pv, berth.ReasonDiskInUse, fmt.Sprintf(
		"it is held, since its disk %s, and its provisioner could offer that disk again and wipe it. "+
			"Once that provisioner no longer looks at the disk, remove the finalizer %s", has, berth.FinalizerImportedDisk))
}

func useOfDisk(ctx context.Context, from *view.View, pv *corev1.PersistentVolume) (lifecycle.DiskUse, error) {
	fleet, err := from.Fleet(ctx)
	if err != nil {
		return lifecycle.DiskUse{}, err
	}
	nodes, err := view.List[corev1.Node](ctx, from)
	return lifecycle.UseOfDisk(pv, fleet, nodes), err
}

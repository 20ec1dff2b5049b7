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
	in := m.View.Begin(ctx)
	pv := view.One[corev1.PersistentVolume](in, "", req.Name)
	if pv == nil || (!lacksHold(pv) && !waitsToGo(pv)) {
		return ctrl.Result{}, in.Err()
	}
	use := lifecycle.UseOfDisk(pv, in.Fleet(), view.All[corev1.Node](in))
	if waitsToGo(pv) && use.Free() {
		use = lifecycle.UseOfDisk(pv, in.Live().Fleet(), view.All[corev1.Node](in.Live()))
	}
	switch {
	case in.Err() != nil, lacksHold(pv) && use.Volume == "":
		// That of an imported directory names no disk, and its import is about to delete it.
		return retry.Result(maxPause, in.Err())
	case lacksHold(pv):
		hold := plan.AddFinalizer{Object: pv, Name: berth.FinalizerImportedDisk}
		return retry.Result(0, client.IgnoreNotFound(m.Doer.DoOne(ctx, hold)))
	case use.Free():
		return retry.Result(0, m.Doer.DoOne(ctx, plan.RemoveFinalizer{Object: pv, Name: berth.FinalizerImportedDisk}))
	default:
		m.warn(pv, use)
		return ctrl.Result{RequeueAfter: min(max(time.Since(pv.DeletionTimestamp.Time)/4, m.pause), maxPause)}, nil
	}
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

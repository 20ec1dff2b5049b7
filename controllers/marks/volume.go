package marks

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims;persistentvolumes,verbs=list;watch;patch

func (m *marker) setupClaims() error {
	unmarked := predicate.NewPredicateFuncs(func(o client.Object) bool {
		return claims.NeedsBoundMark(o.(*corev1.PersistentVolumeClaim))
	})
	return m.Controller("boundmark", 1, 5*time.Minute).
		For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(unmarked)).
		Complete(marking(m, markBound))
}

// markBound labels a bound claim with its own UID. A copy from a backup keeps the label and gets a new UID, which
// is how Berth tells it from a claim that never had data.
func markBound(_ *view.Reading, c *corev1.PersistentVolumeClaim) {
	if claims.NeedsBoundMark(c) {
		metav1.SetMetaDataLabel(&c.ObjectMeta, berth.LabelBoundAs, string(c.UID))
	}
}

func (m *marker) setupVolumes() error {
	return m.Controller("veleromark", 1, 5*time.Minute).
		For(&corev1.PersistentVolume{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&berth.DiskPool{}, handler.EnqueueRequestsFromMapFunc(m.misnamed),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(marking(m, nameProvisioner))
}

func misnamed(pv *corev1.PersistentVolume, pool *berth.DiskPool) bool {
	return volumes.Pool(pv) == pool.Name && volumes.Provisioned(pv) &&
		pv.Annotations[volume.AnnDynamicallyProvisioned] != volumes.ProvisionerIn(pool)
}

func (m *marker) misnamed(ctx context.Context, pool client.Object) []reconcile.Request {
	all, _ := view.List[corev1.PersistentVolume](ctx, m.View) // Reading a synced cache does not fail.
	inStep := func(pv *corev1.PersistentVolume) bool { return !misnamed(pv, pool.(*berth.DiskPool)) }
	return view.KeysOf(slices.DeleteFunc(all, inStep))
}

// nameProvisioner keeps the provisioner that a PersistentVolume names in step with its pool's velero.
func nameProvisioner(in *view.Reading, pv *corev1.PersistentVolume) {
	if pool := view.One[berth.DiskPool](in, "", volumes.Pool(pv)); pool != nil && misnamed(pv, pool) {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnDynamicallyProvisioned, volumes.ProvisionerIn(pool))
	}
}

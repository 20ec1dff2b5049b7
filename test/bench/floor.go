//go:build bench

package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
)

const (
	floorClass       = "floor"
	floorProvisioner = "example.com/floor"
	floorDir         = "/var/lib/floor"
)

// addFloor runs the fastest provisioner that this protocol allows: it answers the scheduler with a
// PersistentVolume at once, checks nothing, and makes and erases nothing.
func addFloor(mgr ctrl.Manager) {
	c := mgr.GetClient()
	must(ctrl.NewControllerManagedBy(mgr).For(&corev1.PersistentVolumeClaim{}).
		WithOptions(retry.Controller(8, time.Second)).Complete(
		reconcile.AsReconciler(c, reconcile.ObjectReconciler[*corev1.PersistentVolumeClaim](floorClaims{c}))))
	must(ctrl.NewControllerManagedBy(mgr).For(&corev1.PersistentVolume{}).
		WithOptions(retry.Controller(8, time.Second)).Complete(
		reconcile.AsReconciler(c, reconcile.ObjectReconciler[*corev1.PersistentVolume](floorVolumes{c}))))
}

type (
	floorClaims  struct{ client.Client }
	floorVolumes struct{ client.Client }
)

func (c floorClaims) Reconcile(ctx context.Context, claim *corev1.PersistentVolumeClaim) (ctrl.Result, error) {
	var node corev1.Node
	if claims.Class(claim) != floorClass || claim.Spec.VolumeName != "" || claims.SelectedNode(claim) == "" {
		return ctrl.Result{}, nil
	}
	if err := c.Get(ctx, client.ObjectKey{Name: claims.SelectedNode(claim)}, &node); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreAlreadyExists(c.Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        volumes.Name(claim.UID),
			Annotations: map[string]string{volume.AnnDynamicallyProvisioned: floorProvisioner},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: floorClass,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: floorDir}},
			ClaimRef:                      &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{
					Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelHostname]},
				}}}},
			}},
		},
	}))
}

func (c floorVolumes) Reconcile(ctx context.Context, pv *corev1.PersistentVolume) (ctrl.Result, error) {
	if pv.Spec.StorageClassName != floorClass || pv.Status.Phase != corev1.VolumeReleased || pv.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, client.IgnoreNotFound(c.Delete(ctx, pv))
}

package plan

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
)

// Action is one change to the cluster.
type Action interface{ isAction() }

type (
	// UpdateLedger is conditional on the spec that it was decided from.
	UpdateLedger struct{ Ledger *berth.DiskLedger }
	// LabelClaim sets berth.LabelMoving, or with no operation removes it.
	LabelClaim struct {
		Claim     *corev1.PersistentVolumeClaim
		Operation types.UID
	}
	// MarkPV sets berth.AnnotationLeaving, or with no mark removes it. It fails if the PersistentVolume has changed.
	MarkPV struct {
		PV   *corev1.PersistentVolume
		Mark string
	}
	// RemovePV deletes one and takes off its finalizers. It fails if the PersistentVolume has changed.
	RemovePV struct{ PV *corev1.PersistentVolume }
	// CreatePV creates one.
	CreatePV struct{ PV *corev1.PersistentVolume }
	// HoldPod adds berth.FinalizerMove, or with no operation removes it.
	HoldPod struct {
		Pod       *corev1.Pod
		Operation types.UID
	}
	// EvictPod stops a pod, if its disruption budget allows. Why, if any, becomes an event on the pod.
	EvictPod struct {
		Pod *corev1.Pod
		Why string
	}
	// DeletePod stops one whatever its budget says. Force gives it no grace period, and Grace so many seconds.
	DeletePod struct {
		Pod   *corev1.Pod
		Why   string
		Grace int64
		Force bool
	}
	// CreateOperation creates one, unless it exists.
	CreateOperation struct{ Operation *berth.VolumeOperation }
	// DeleteOperation deletes one, which cancels it if it has not finished.
	DeleteOperation struct{ Operation *berth.VolumeOperation }
)

func (UpdateLedger) isAction()    {}
func (LabelClaim) isAction()      {}
func (MarkPV) isAction()          {}
func (RemovePV) isAction()        {}
func (CreatePV) isAction()        {}
func (HoldPod) isAction()         {}
func (EvictPod) isAction()        {}
func (DeletePod) isAction()       {}
func (CreateOperation) isAction() {}
func (DeleteOperation) isAction() {}

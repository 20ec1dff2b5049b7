package plan

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Object is one of any kind.
type Object interface {
	metav1.Object
	runtime.Object
}

// The actions on claims, volumes and snapshots. One that patches or deletes never lands on a later object of the
// same name.
type (
	// Annotate sets annotations, and removes those given as empty. An object that is gone is no error.
	Annotate struct {
		Object Object
		Values map[string]string
	}
	// AddFinalizer fails if the object has changed or gone.
	AddFinalizer struct {
		Object Object
		Name   string
	}
	// RemoveFinalizer fails if the object has changed.
	RemoveFinalizer struct {
		Object Object
		Name   string
	}
	// CreateClaim creates one, unless it exists.
	CreateClaim struct{ Claim *corev1.PersistentVolumeClaim }
	// DeleteClaim deletes one.
	DeleteClaim struct{ Claim *corev1.PersistentVolumeClaim }
	// RetainPV sets the reclaim policy Retain. It fails if the PersistentVolume has changed.
	RetainPV struct{ PV *corev1.PersistentVolume }
	// DeletePV deletes one, and leaves its finalizers.
	DeletePV struct{ PV *corev1.PersistentVolume }
	// DiscardPV takes off berth.FinalizerRelease, which fails if the PersistentVolume has changed, and deletes it.
	DiscardPV struct{ PV *corev1.PersistentVolume }
	// Resize brings a PersistentVolume, and then its claim's status, up to the size granted.
	Resize struct {
		PV    *corev1.PersistentVolume
		Claim *corev1.PersistentVolumeClaim
		Bytes int64
	}
	// SetContentStatus fails if the content has changed.
	SetContentStatus struct {
		Content *snapshotv1.VolumeSnapshotContent
		Status  snapshotv1.VolumeSnapshotContentStatus
	}
	// SetSnapshotError makes a snapshot not ready, or with no error ready. It fails if the snapshot has changed.
	SetSnapshotError struct {
		Snapshot *snapshotv1.VolumeSnapshot
		Error    *snapshotv1.VolumeSnapshotError
	}
)

func (Annotate) isAction()         {}
func (AddFinalizer) isAction()     {}
func (RemoveFinalizer) isAction()  {}
func (CreateClaim) isAction()      {}
func (DeleteClaim) isAction()      {}
func (RetainPV) isAction()         {}
func (DeletePV) isAction()         {}
func (DiscardPV) isAction()        {}
func (Resize) isAction()           {}
func (SetContentStatus) isAction() {}
func (SetSnapshotError) isAction() {}

// All lists a plan's actions of one kind.
func All[A Action](actions []Action) (found []A) {
	for _, action := range actions {
		if a, is := action.(A); is {
			found = append(found, a)
		}
	}
	return found
}

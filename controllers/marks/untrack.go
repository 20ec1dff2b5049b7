package marks

import (
	"context"
	"errors"
	"fmt"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims;persistentvolumes,verbs=list;watch;patch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotcontents,verbs=list;watch;patch
// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=list;watch;update

// setupUntrack has GitOps tools' tracking marks taken off the data that an earlier release gave them to. That is
// done once at each start, and so never fights a tool that puts a mark back. It is tried until it succeeds.
func (m *marker) setupUntrack() error {
	return m.Manager.Add(manager.RunnableFunc(func(ctx context.Context) error {
		// The only error is that the manager is stopping.
		_ = wait.PollUntilContextCancel(ctx, m.pause, true, m.untrack)
		return nil
	}))
}

func (m *marker) untrack(ctx context.Context) (done bool, _ error) {
	err := m.strip(ctx, &corev1.PersistentVolumeClaimList{}, func(o client.Object) {
		claims.Untrack(o.(*corev1.PersistentVolumeClaim), m.common)
	})
	if len(claims.Untracked(m.common)) < len(m.common) {
		err = errors.Join(err,
			m.strip(ctx, &corev1.PersistentVolumeList{}, m.dropCommon),
			m.strip(ctx, &snapshotv1.VolumeSnapshotContentList{}, m.dropCommon),
			m.strip(ctx, &berth.DiskLedgerList{}, m.dropCommon),
		)
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot take tracking labels off Berth's data yet")
	}
	return err == nil, nil
}

func (m *marker) dropCommon(o client.Object) {
	if madeByBerth(o) {
		o.SetLabels(claims.WithoutCommonTracking(o.GetLabels(), m.common))
	}
}

func madeByBerth(object client.Object) bool {
	switch o := object.(type) {
	case *corev1.PersistentVolume:
		return volumes.Provisioned(o)
	case *snapshotv1.VolumeSnapshotContent:
		// One that names no claim was made by hand.
		return snapshots.Ours(o) && o.Annotations[berth.AnnotationClaimUID] != ""
	default:
		return true
	}
}

// strip has a change take marks off each object of a kind, if the cluster has that kind.
func (m *marker) strip(ctx context.Context, list client.ObjectList, change func(client.Object)) error {
	if err := m.Doer.Client.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	objects, err := meta.ExtractList(list)
	for _, object := range objects {
		if patch := plan.Edit("untrack", object.(client.Object), change); changesMarks(patch) {
			err = errors.Join(err, m.writeStripped(ctx, patch))
		}
	}
	return err
}

func (m *marker) writeStripped(ctx context.Context, patch plan.Patch) error {
	if l, isLedger := patch.Changed.(*berth.DiskLedger); isLedger {
		// The manager may update a ledger, but not patch it.
		return client.IgnoreNotFound(write.Ledger(ctx, m.Doer.Client, l))
	}
	if err := m.Doer.DoOne(ctx, patch); err != nil {
		return fmt.Errorf("changing %T %s: %w", patch.Object, patch.Object.GetName(), err)
	}
	log.FromContext(ctx).Info("Removed tracking marks", "object", client.ObjectKeyFromObject(patch.Object))
	return nil
}

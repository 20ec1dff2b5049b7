package cli

import (
	"context"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/rollback"
	"berth.dev/berth/internal/core/snapshots"
)

// waitingRequest says what a rollback, a move or a snapshot of a claim waits for, or returns nil.
func (s *explainer) waitingRequest(ctx context.Context, c *corev1.PersistentVolumeClaim) (*berth.Cause, error) {
	var (
		operations berth.VolumeOperationList
		taken      snapshotv1.VolumeSnapshotList
	)
	for _, err := range []error{s.List(ctx, &operations), s.List(ctx, &taken, client.InNamespace(c.Namespace))} {
		// A tenant may not list operations, and a cluster may have no snapshots. The claim's events say the same.
		if err != nil && !apierrors.IsForbidden(err) && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	if why, waits := strings.CutPrefix(rollback.Status(c), berth.PrefixWaiting); waits {
		return waiting("Remove the annotation "+berth.AnnotationRollbackTo, "its rollback to %s has not ended: %s",
			rollback.Request(c), why), nil
	}
	for _, op := range cluster.Pointers(operations.Items) {
		ask := op.Spec.Move
		if ask != nil && ask.Namespace == c.Namespace && slices.Contains(ask.Claims, c.Name) && operation.Waits(op) {
			return waiting("Delete volumeoperation/"+op.Name, "its move waits: %s", operation.Message(op)), nil
		}
	}
	for _, snapshot := range cluster.Pointers(taken.Items) {
		if snapshot.Status == nil || ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, "") != c.Name {
			continue
		}
		if why, waits := strings.CutPrefix(snapshots.Trouble(snapshot.Status.Error), berth.PrefixWaiting); waits {
			return waiting("Delete volumesnapshot/"+snapshot.Name, "its snapshot %s waits: %s", snapshot.Name, why), nil
		}
	}
	return nil, nil
}

func waiting(cancel, format string, args ...any) *berth.Cause {
	return berth.Because(berth.ReasonWaiting, format, args...).
		Then("It goes on by itself once that has passed. " + cancel + " to call it off.")
}

package cli

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/rollback"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/kube/view"
)

// waitingRequest says what a rollback, a move or a snapshot of a claim waits for, or returns nil.
func (s *explainer) waitingRequest(ctx context.Context, c *corev1.PersistentVolumeClaim) *berth.Cause {
	ofSnapshots, ofOperations := s.view.Begin(ctx), s.view.Begin(ctx)
	taken, operations := ofSnapshots.Snapshots(c.Namespace), view.All[berth.VolumeOperation](ofOperations)
	for _, err := range []error{ofSnapshots.Err(), ofOperations.Err()} {
		// A user may be allowed to list only one of the two. The claim's events say the same.
		if !apierrors.IsForbidden(err) {
			s.in.Note(err)
		}
	}
	if why, waits := strings.CutPrefix(rollback.Status(c), berth.PrefixWaiting); waits {
		return waiting("Remove the annotation "+berth.AnnotationRollbackTo, "its rollback to %s has not ended: %s",
			rollback.Request(c), why)
	}
	for _, op := range operations {
		ask := op.Spec.Move
		if ask != nil && ask.Namespace == c.Namespace && slices.Contains(ask.Claims, c.Name) && operation.Waits(op) {
			return waiting("Delete volumeoperation/"+op.Name, "its move waits: %s", operation.Message(op))
		}
	}
	for _, snapshot := range taken {
		if snapshot.Status == nil || ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, "") != c.Name {
			continue
		}
		if why, waits := strings.CutPrefix(snapshots.Trouble(snapshot.Status.Error), berth.PrefixWaiting); waits {
			return waiting("Delete volumesnapshot/"+snapshot.Name, "its snapshot %s waits: %s", snapshot.Name, why)
		}
	}
	return nil
}

func waiting(cancel, format string, args ...any) *berth.Cause {
	return berth.Because(berth.ReasonWaiting, format, args...).
		Then("It goes on by itself once that has passed. " + cancel + " to call it off.")
}

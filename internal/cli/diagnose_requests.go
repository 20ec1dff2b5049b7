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
	in := s.view.Begin(ctx)
	taken, operations := in.Snapshots(c.Namespace), view.All[berth.VolumeOperation](in)
	// A tenant may not list operations. The claim's events say the same.
	if !apierrors.IsForbidden(in.Err()) {
		s.in.Note(in.Err())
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

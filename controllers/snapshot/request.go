package snapshot

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// requests makes a content for each snapshot of one of Berth's volumes.
type requests struct{ *shared }

func setupRequests(mgr ctrl.Manager, s *shared) error {
	return ctrl.NewControllerManagedBy(mgr).Named("snapshot-request").
		For(&snapshots.Snapshot{}).
		WithOptions(retry.Controller(8, time.Minute)).
		Complete(requests{s})
}

func (r requests) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	s, err := view.Find[snapshots.Snapshot](ctx, r.view, req.Namespace, req.Name)
	if s == nil || !snapshots.Untaken(s) {
		return ctrl.Result{}, err
	}
	content, err := view.Find[snapshots.Content](ctx, r.view, "", snapshots.ContentName(s))
	if content != nil || err != nil {
		return ctrl.Result{}, err
	}
	// Claims and classes are not watched: most snapshots find both, and the rest are looked at less and less.
	later := ctrl.Result{RequeueAfter: r.timeouts.PollAfter(time.Since(s.CreationTimestamp.Time))}
	claim, err := r.view.SourceClaim(ctx, s.Namespace, *s.Spec.Source.PersistentVolumeClaimName, s.CreationTimestamp)
	if err != nil {
		return ctrl.Result{}, err
	}
	if claim == nil || claim.Status.Phase != corev1.ClaimBound {
		return later, nil
	}
	v, err := r.view.Volume(ctx, claim)
	at, ours := volumes.Locate(v.PV)
	switch {
	case err != nil:
		return ctrl.Result{}, err
	case ours:
		return result(later.RequeueAfter, r.answerWithContent(ctx, s, claim, at))
	case v.PV == nil:
		return later, nil
	default:
		return ctrl.Result{}, r.refuseStranger(ctx, s)
	}
}

// refuseStranger speaks if a class of Berth's is named for another provisioner's claim.
func (r requests) refuseStranger(ctx context.Context, s *snapshots.Snapshot) error {
	class, err := view.Find[snapshots.Class](ctx, r.view, "", ptr.Deref(s.Spec.VolumeSnapshotClassName, ""))
	if class != nil && class.Driver == berth.Provisioner {
		r.warn(s, "its class is Berth's, and its claim is another provisioner's")
	}
	return err
}

func (r requests) warn(s *snapshots.Snapshot, message string) {
	write.Event(r.doer.Events, notice.Notice{
		Regarding: s, Type: corev1.EventTypeWarning, Reason: berth.ReasonCopyFailed, Message: message,
	})
}

func (r requests) answerWithContent(
	ctx context.Context, s *snapshots.Snapshot, claim *corev1.PersistentVolumeClaim, at volumes.Location,
) error {
	classes, err := view.List[snapshots.Class](ctx, r.view)
	if err != nil {
		return err
	}
	class, refusal := snapshots.ClassFor(ptr.Deref(s.Spec.VolumeSnapshotClassName, ""), classes)
	switch {
	case refusal != nil:
		r.warn(s, refusal.Error())
		return nil //nolint:nilerr // It is the user's to mend.
	case s.Spec.VolumeSnapshotClassName == nil:
		// The upstream controller goes no further with a snapshot that has no class.
		return write.Patch(ctx, r.doer.Client, s, func(s *snapshots.Snapshot) { s.Spec.VolumeSnapshotClassName = &class.Name })
	default:
		return client.IgnoreAlreadyExists(r.doer.Client.Create(ctx, snapshots.NewContent(s, class, claim, at)))
	}
}

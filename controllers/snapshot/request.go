package snapshot

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// requests makes a content for each snapshot of one of Berth's volumes.
type requests struct{ control.Env }

func setupRequests(env control.Env) error {
	return env.Controller("snapshot-request", 8, time.Minute).
		For(&snapshots.Snapshot{}).
		Complete(requests{env})
}

func (r requests) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	in := r.View.Begin(ctx)
	s := view.One[snapshots.Snapshot](in, req.Namespace, req.Name)
	if s == nil || !snapshots.Untaken(s) || view.One[snapshots.Content](in, "", snapshots.ContentName(s)) != nil {
		return ctrl.Result{}, in.Err()
	}
	// Claims and classes are not watched: most snapshots find both, and the rest are looked at less and less.
	later := r.Timeouts.PollAfter(time.Since(s.CreationTimestamp.Time))
	claim := in.SourceClaim(s.Namespace, *s.Spec.Source.PersistentVolumeClaimName, s.CreationTimestamp)
	if claim == nil || claim.Status.Phase != corev1.ClaimBound {
		return result(later, in.Err())
	}
	if !claim.CreationTimestamp.Before(&s.CreationTimestamp) {
		// The claim that was meant may be gone, and the cache may lack the mark on the snapshot that says so.
		live := view.One[snapshots.Snapshot](in.Live(), s.Namespace, s.Name)
		// A later snapshot of this name may be of another claim, and has its own turn here.
		if live == nil || live.UID != s.UID || !snapshots.Untaken(live) {
			return ctrl.Result{}, in.Err()
		}
		s = live
	}
	v := in.Volume(claim)
	switch at, ours := volumes.Locate(v.PV); {
	case in.Err() != nil, v.PV == nil:
		return result(later, in.Err())
	case ours:
		return result(later, r.answerWithContent(ctx, s, claim, at))
	default:
		return ctrl.Result{}, r.refuseStranger(ctx, s)
	}
}

// refuseStranger speaks if a class of Berth's is named for another provisioner's claim.
func (r requests) refuseStranger(ctx context.Context, s *snapshots.Snapshot) error {
	class, err := view.Find[snapshots.Class](ctx, r.View, "", ptr.Deref(s.Spec.VolumeSnapshotClassName, ""))
	if class != nil && class.Driver == berth.Provisioner {
		r.Doer.Warn(s, berth.ReasonCopyFailed, "its class is Berth's, and its claim is another provisioner's")
	}
	return err
}

func (r requests) answerWithContent(
	ctx context.Context, s *snapshots.Snapshot, claim *corev1.PersistentVolumeClaim, at volumes.Location,
) error {
	classes, err := view.List[snapshots.Class](ctx, r.View)
	if err != nil {
		return err
	}
	class, refusal := snapshots.ClassFor(ptr.Deref(s.Spec.VolumeSnapshotClassName, ""), classes)
	switch {
	case refusal != nil:
		r.Doer.Warn(s, berth.ReasonCopyFailed, refusal.Error())
		return nil //nolint:nilerr // It is the user's to mend.
	case s.Spec.VolumeSnapshotClassName == nil:
		// The upstream controller goes no further with a snapshot that has no class.
		setClass := func(s *snapshots.Snapshot) { s.Spec.VolumeSnapshotClassName = &class.Name }
		return write.Patch(ctx, r.Doer.Client, s, setClass)
	default:
		return client.IgnoreAlreadyExists(r.Doer.Client.Create(ctx, snapshots.NewContent(s, class, claim, at)))
	}
}

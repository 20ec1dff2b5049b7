// Package snapshot serves VolumeSnapshots, once the cluster has their CRDs.
package snapshot

import (
	"context"
	"errors"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotclasses,verbs=list;watch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots/status,verbs=patch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotcontents,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotcontents/status,verbs=patch
// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=get;list;watch;update

// shared is what the three controllers have in common.
type shared struct {
	doer     write.Doer
	live     client.Reader
	view     *view.View
	timeouts plan.Timeouts
}

// workers is large because they mostly wait in a ledger's queue, where all of their changes become one update.
const workers = 32

// Setup has the controllers added to a manager as soon as the API server has the kinds that they watch.
func Setup(mgr ctrl.Manager, v *view.View, doer write.Doer, timeouts plan.Timeouts) error {
	s := &shared{doer, mgr.GetAPIReader(), v, timeouts}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		served := func(ctx context.Context) (bool, error) { return hasKinds(ctx, mgr.GetRESTMapper()), nil }
		err := wait.PollUntilContextCancel(ctx, timeouts.SlowPoll, true, served)
		if err == nil {
			log.FromContext(ctx).Info("Serving VolumeSnapshots")
			err = indexContents(ctx, mgr.GetFieldIndexer())
		}
		if err == nil {
			err = errors.Join(setupRequests(mgr, s), setupTaking(mgr, s), setupKeeping(mgr, s))
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The manager is stopping.
		}
		return err
	}))
}

func hasKinds(ctx context.Context, mapper meta.RESTMapper) bool {
	for _, kind := range []string{"VolumeSnapshot", "VolumeSnapshotContent", "VolumeSnapshotClass"} {
		gvk := snapshotv1.SchemeGroupVersion.WithKind(kind)
		if _, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version); err != nil {
			log.FromContext(ctx).V(1).Info("No VolumeSnapshots", "error", err.Error())
			return false
		}
	}
	return true
}

func (s *shared) options() plan.Options {
	return plan.Options{Timeouts: s.timeouts, Now: time.Now(), NewID: volumes.NewID}
}

// result ends a reconcile. Someone waits for a snapshot, so a lost race is run again at once.
func result(after time.Duration, err error) (ctrl.Result, error) {
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return ctrl.Result{RequeueAfter: 50 * time.Millisecond}, nil
	case err != nil:
		return ctrl.Result{}, err
	default:
		return ctrl.Result{RequeueAfter: after}, nil
	}
}

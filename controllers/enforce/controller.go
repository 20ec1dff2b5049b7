// Package enforce stops the pods of volumes that are revoked, or over their size under Evict.
package enforce

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// +kubebuilder:rbac:groups="",resources=pods;persistentvolumeclaims,verbs=delete

// revokeGrace is all the time that a borrower's pod gets, since its data is forfeit and an owner waits.
const revokeGrace = 2

type reconciler struct {
	client client.Client
	view   *view.View
	events events.EventRecorder
	// flagged holds, per node, the volumes already reported as over their size. There is one worker.
	flagged map[string]map[berth.VolumeID]bool
}

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager, v *view.View) error {
	return ctrl.NewControllerManagedBy(mgr).Named("enforce").
		For(&berth.DiskLedger{}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			if pod := o.(*corev1.Pod); pod.Spec.NodeName != "" && len(pod.Spec.Volumes) > 0 {
				return []reconcile.Request{view.Key("", pod.Spec.NodeName)}
			}
			return nil
		})).
		WithOptions(retry.Controller(1, 10*time.Second)).
		Complete(&reconciler{mgr.GetClient(), v, mgr.GetEventRecorder("berth"), map[string]map[berth.VolumeID]bool{}})
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	inv, err := r.view.Inventory(ctx, req.Name)
	if inv == nil || !inv.Ledger.Authentic() {
		delete(r.flagged, req.Name)
		return ctrl.Result{}, err
	}
	var errs []error
	flagged := map[berth.VolumeID]bool{}
	for _, res := range cluster.Pointers(inv.Ledger.Spec.Reservations) {
		if res.State != berth.Committed {
			continue
		}
		// A report on a smaller size is from before the volume was grown.
		report := inv.Report(res.ID)
		if report.OverSize && report.Bytes == res.Bytes {
			if flagged[res.ID] = true; !r.flagged[req.Name][res.ID] {
				write.Event(
					r.events, notice.Notice{Regarding: notice.Claim(res.Claim), Type: corev1.EventTypeWarning, Reason: berth.ReasonVolumeOverSize,
						Message: fmt.Sprintf("the volume holds %s, more than its %s; grow it", bytesize.Up(report.UsedBytes), bytesize.Down(res.Bytes))})

			}
		}
		if res.Revoked || (flagged[res.ID] && report.State == berth.VolumeHeld) {
			errs = append(errs, r.stop(ctx, res))
		}
	}
	r.flagged[req.Name] = flagged
	return retry.Result(0, errors.Join(errs...))
}

func (r *reconciler) stop(ctx context.Context, res *berth.Reservation) error {
	c, err := view.Find[corev1.PersistentVolumeClaim](ctx, r.view, res.Claim.Namespace, res.Claim.Name)
	if c == nil || c.UID != res.Claim.UID {
		return err
	}
	// The claim goes first, so that no new pod can start on it.
	if res.Revoked && c.DeletionTimestamp == nil {
		if err := write.Delete(ctx, r.client, c); err != nil {
			return err
		}
	}
	pods, err := r.view.Users(ctx, c.Namespace, c.Name)
	errs := []error{err}
	for _, pod := range pods {
		switch grace := pod.DeletionGracePeriodSeconds; {
		case res.Revoked && pod.Spec.NodeName != "" && (grace == nil || *grace > revokeGrace):
			errs = append(errs, write.Delete(ctx, r.client, pod, client.GracePeriodSeconds(revokeGrace)))
		case pod.DeletionTimestamp == nil && claims.Started(pod):
			// A pod that has not started cannot while the volume is held, and is left to wait.
			errs = append(errs, write.Delete(ctx, r.client, pod))
		}
	}
	return errors.Join(errs...)
}

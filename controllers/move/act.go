package move

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/move"
	"berth.dev/berth/internal/kube/write"
)

// act stops at the first failure.
func (r *reconciler) act(ctx context.Context, actions []move.Action) error {
	for _, action := range actions {
		if err := r.do(ctx, action); err != nil {
			return err
		}
	}
	return nil
}

func (r *reconciler) do(ctx context.Context, action move.Action) error {
	c := r.client
	switch a := action.(type) {
	case move.UpdateLedger:
		err := write.LedgerSpec(ctx, c, r.live, a.Ledger)
		if err == nil {
			r.written.Remember(a.Ledger.DeepCopy())
		}
		return err
	case move.LabelClaim:
		return client.IgnoreNotFound(write.Label(ctx, c, a.Claim, berth.LabelMoving, string(a.Operation)))
	case move.MarkPV:
		return write.Patch(ctx, c, a.PV, func(pv *corev1.PersistentVolume) {
			if pv.Annotations[berth.AnnotationLeaving] = a.Mark; a.Mark == "" {
				delete(pv.Annotations, berth.AnnotationLeaving)
			}
		})
	case move.RemovePV:
		if err := write.DeleteUnchanged(ctx, c, a.PV); err != nil {
			return err
		}
		return write.DropFinalizers(ctx, c, a.PV)
	case move.CreatePV:
		return c.Create(ctx, a.PV)
	case move.HoldPod:
		return write.HoldPod(ctx, c, a.Pod, a.Operation)
	case move.EvictPod:
		return write.Evict(ctx, c, a.Pod)
	case move.DeletePod:
		if a.Force {
			return write.Delete(ctx, c, a.Pod, client.GracePeriodSeconds(0))
		}
		return write.Delete(ctx, c, a.Pod)
	case move.CreateOperation:
		return client.IgnoreAlreadyExists(c.Create(ctx, a.Operation))
	case move.DeleteOperation:
		return write.Delete(ctx, c, a.Operation)
	default:
		return fmt.Errorf("unknown action %T", action)
	}
}

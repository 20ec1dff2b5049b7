package operation

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/kube/write"
)

// refusal is a denied request that ends its operation.
type refusal struct{ error }

// denied tells the API server's "no" from a lost race, and from a failure that may pass.
func denied(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	switch code := status.Status().Code; code {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code >= http.StatusBadRequest && code < http.StatusInternalServerError
	}
}

// act stops at the first failure: a claim must not be deleted unless its volume is retained.
func (r *reconciler) act(ctx context.Context, step *operation.Step) error {
	for _, pv := range step.Retain {
		err := write.Patch(ctx, r.client, pv, func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		})
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("retaining PersistentVolume %s: %w", pv.Name, err)
		}
	}
	if err := deleteAll(ctx, r.client, "claim", step.DeleteClaims); err != nil {
		return err
	}
	if err := deleteAll(ctx, r.client, "pod", step.DeletePods, client.GracePeriodSeconds(0)); err != nil {
		return err
	}
	if err := deleteAll(ctx, r.client, "PersistentVolume", step.DeletePVs); err != nil {
		return err
	}
	for _, c := range step.CreateClaims {
		if err := client.IgnoreAlreadyExists(r.client.Create(ctx, c)); err != nil {
			err = fmt.Errorf("making claim %s/%s: %w", c.Namespace, c.Name, err)
			if denied(err) {
				return refusal{err}
			}
			return err
		}
	}
	for _, l := range step.Ledgers {
		// One empty entry turns field tracking off, which would double a ledger's size.
		l.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		if err := r.client.Update(ctx, l); err != nil {
			return fmt.Errorf("updating the ledger of %s: %w", l.Name, err)
		}
	}
	return nil
}

func deleteAll[T client.Object](
	ctx context.Context, c client.Writer, kind string, objects []T, options ...client.DeleteOption,
) error {
	for _, object := range objects {
		if err := write.Delete(ctx, c, object, options...); err != nil {
			return fmt.Errorf("deleting %s %s: %w", kind, object.GetName(), err)
		}
	}
	return nil
}

// Package write carries out plans. It holds the one writer of ledgers, and the guarded forms of patch and delete,
// which never land on a later object of the same name.
package write

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/plan"
)

// Patch applies a change only if the object is still as it was read. The object itself is not touched.
func Patch[T client.Object](ctx context.Context, c client.Writer, object T, change func(T)) error {
	return c.Patch(ctx, plan.Edit("", object, change).Changed, lockedTo(object))
}

// PatchStatus is Patch for the status.
func PatchStatus[T client.Object](ctx context.Context, c client.StatusClient, object T, change func(T)) error {
	return c.Status().Patch(ctx, plan.Edit("", object, change).Changed, lockedTo(object))
}

func lockedTo(object client.Object) client.Patch {
	return client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})
}

// Annotate sets annotations, and removes those given as empty. It tolerates other changes to the
// object, but not another object.
func Annotate(ctx context.Context, c client.Writer, object client.Object, values map[string]string) error {
	return patchMetadata(ctx, c, object, metadata{Annotations: orNull(values)})
}

// Label is Annotate for one label.
func Label(ctx context.Context, c client.Writer, object client.Object, key, value string) error {
	return unlessReplaced(patchMetadata(ctx, c, object, metadata{Labels: orNull(map[string]string{key: value})}))
}

type metadata struct {
	UID         types.UID          `json:"uid"`
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

func orNull(values map[string]string) map[string]*string {
	out := map[string]*string{}
	for key, value := range values {
		if out[key] = nil; value != "" {
			out[key] = &value
		}
	}
	return out
}

func patchMetadata(ctx context.Context, c client.Writer, object client.Object, change metadata) error {
	change.UID = object.GetUID()
	body, err := json.Marshal(map[string]metadata{"metadata": change})
	if err != nil {
		return err
	}
	return c.Patch(ctx, object.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, body))
}

// Delete deletes that very object. One that is gone already is no error.
func Delete(ctx context.Context, c client.Writer, object client.Object, opts ...client.DeleteOption) error {
	uid := object.GetUID()
	opts = append(opts, client.Preconditions{UID: &uid})
	return client.IgnoreNotFound(c.Delete(ctx, object.DeepCopyObject().(client.Object), opts...))
}

// DeleteUnchanged deletes an object only if it is still as it was read.
func DeleteUnchanged(ctx context.Context, c client.Writer, object client.Object) error {
	uid, version := object.GetUID(), object.GetResourceVersion()
	unchanged := client.Preconditions{UID: &uid, ResourceVersion: &version}
	return client.IgnoreNotFound(c.Delete(ctx, object.DeepCopyObject().(client.Object), unchanged))
}

// Denied tells the API server's "no" from a lost race, and from a failure that may pass.
func Denied(err error) bool {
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

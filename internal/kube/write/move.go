package write

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/route"
)

// HoldPod gives a pod a move's finalizer, or with no operation takes it off. It leaves others' alone.
func HoldPod(ctx context.Context, c client.Writer, pod *corev1.Pod, operation types.UID) error {
	const hold = `{"metadata":{"uid":%q,"finalizers":[%q],"annotations":{%q:%q}}}`
	const free = `{"metadata":{"uid":%q,"$deleteFromPrimitiveList/finalizers":[%q],"annotations":{%q:null}}}`
	body := fmt.Appendf(nil, hold, pod.UID, berth.FinalizerMove, berth.AnnotationStoppedBy, operation)
	if operation == "" {
		body = fmt.Appendf(nil, free, pod.UID, berth.FinalizerMove, berth.AnnotationStoppedBy)
	}
	return unlessReplaced(c.Patch(ctx, pod.DeepCopy(), client.RawPatch(types.StrategicMergePatchType, body)))
}

// DropFinalizers lets an object that was deleted go at once.
func DropFinalizers(ctx context.Context, c client.Writer, object client.Object) error {
	body := fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, object.GetUID())
	patch := client.RawPatch(types.MergePatchType, body)
	return unlessReplaced(c.Patch(ctx, object.DeepCopyObject().(client.Object), patch))
}

// unlessReplaced drops the error of a patch whose object is gone, or has given its name to another.
func unlessReplaced(err error) error {
	cause, invalid := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	if invalid && cause.Field == "metadata.uid" {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// guardPolicy is the admission policy that keeps a moving claim from going Lost.
const guardPolicy = "berth-moving-claim"

// TryLosingClaim asks, in a dry run, to mark a moving claim Lost. It says why no move may start if the API
// server would allow that.
func TryLosingClaim(ctx context.Context, c client.StatusClient, in *route.Cluster) (string, error) {
	body := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"trial"}},"status":{"phase":"Lost"}}`, berth.LabelMoving)
	patch := client.RawPatch(types.MergePatchType, body)
	for _, claim := range in.Claims {
		if claim.Status.Phase != corev1.ClaimBound {
			continue
		}
		switch err := c.Status().Patch(ctx, claim.DeepCopy(), patch, client.DryRunAll); {
		case err == nil:
			return "the admission policy " + guardPolicy + " is not in force, so a claim would go Lost while its " +
				"PersistentVolume is swapped; install it again with the chart", nil
		case strings.Contains(err.Error(), guardPolicy):
			return "", nil
		case !apierrors.IsNotFound(err):
			return "", fmt.Errorf("checking the admission policy %s: %w", guardPolicy, err)
		}
	}
	return "", nil
}

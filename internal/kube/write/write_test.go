package write

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestOnlyTheAPIServersNoIsADenial(t *testing.T) {
	cause, claims := errors.New("cause"), schema.GroupResource{Resource: "persistentvolumeclaims"}
	for err, want := range map[error]bool{
		apierrors.NewForbidden(claims, "c", cause):    true,
		apierrors.NewNotFound(claims, "c"):            true,
		apierrors.NewRequestEntityTooLargeError("no"): true,
		apierrors.NewConflict(claims, "c", cause):     false,
		apierrors.NewTooManyRequests("later", 1):      false,
		apierrors.NewInternalError(cause):             false,
		cause:                                         false,
	} {
		if got := Denied(fmt.Errorf("making a claim: %w", err)); got != want {
			t.Errorf("Denied(%v) = %t", err, got)
		}
	}
}

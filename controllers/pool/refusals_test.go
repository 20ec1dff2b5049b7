package pool

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth.dev/berth/test/sample"
)

var forbidden = apierrors.NewForbidden(schema.GroupResource{}, "x", errors.New("no"))

func TestRefused(t *testing.T) {
	for err, want := range map[error]bool{
		forbidden:                            true,
		fmt.Errorf("wrapped: %w", forbidden): true,
		apierrors.NewInvalid(schema.GroupKind{}, "x", nil):            true,
		apierrors.NewRequestEntityTooLargeError("x"):                  true,
		apierrors.NewInternalError(errors.New("a webhook is down")):   true,
		apierrors.NewConflict(schema.GroupResource{}, "x", forbidden): false,
		apierrors.NewAlreadyExists(schema.GroupResource{}, "x"):       false,
		apierrors.NewTooManyRequests("x", 1):                          false,
		context.Canceled:                                              false,
		nil:                                                           false,
	} {
		if got := refused(err); got != want {
			t.Errorf("%v: got %v", err, got)
		}
	}
}

func TestRefusalsWakeThePoolsOnlyAsTheyComeAndGo(t *testing.T) {
	r, ledger := NewRefusals(), sample.Machine("a", 1).Ledger
	check := func(step string, capacity, ledgers, wakes int) {
		t.Helper()
		gotCapacity, gotLedgers := r.of("fast")
		if len(gotCapacity) != capacity || len(gotLedgers) != ledgers || len(r.changes) != wakes {
			t.Fatalf("%s: got %v and %v, with %d wakes", step, gotCapacity, gotLedgers, len(r.changes))
		}
		for len(r.changes) > 0 {
			<-r.changes
		}
	}
	refuse := func() {
		r.OfCapacity("a", map[string]error{"fast": forbidden, "slow": forbidden})
		if err := r.ofLedger(ledger, forbidden); !errors.Is(err, forbidden) {
			t.Errorf("the writer got %v", err)
		}
	}
	r.OfCapacity("a", map[string]error{"fast": nil})
	_ = r.ofLedger(&corev1.PersistentVolume{}, forbidden)
	check("nothing of a pool's", 0, 0, 0)
	refuse()
	check("refused", 1, 1, 1)
	refuse()
	check("refused again", 1, 1, 0)
	r.OfCapacity("a", nil)
	_ = r.ofLedger(ledger, nil)
	check("accepted", 0, 0, 1)
}

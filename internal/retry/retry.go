// Package retry holds how Berth backs off.
package retry

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Delay is the wait after so many failures in a row: it doubles from base, up to limit.
func Delay(failures int32, base, limit time.Duration) time.Duration {
	for ; failures > 1 && base < limit; failures-- {
		base *= 2
	}
	return min(base, limit)
}

// Controller gives a controller its workers, and a back-off per object that ends at limit.
func Controller(workers int, limit time.Duration) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, limit),
	}
}

// Result ends a reconcile. A lost race is no error: the winner's write brings the next reconcile,
// and the short wait covers a winner that nothing here watches.
func Result(after time.Duration, err error) (reconcile.Result, error) {
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return reconcile.Result{RequeueAfter: time.Second}, nil
	case err != nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: after}, nil
	}
}

// Alarm keeps the earliest moment at which a decision could change with no event.
type Alarm struct {
	Now time.Time
	// After is the time until that moment, or 0 if there is none.
	After time.Duration
}

// Due reports whether t has come, and otherwise sets the alarm for it.
func (a *Alarm) Due(t time.Time) bool {
	wait := t.Sub(a.Now)
	if wait > 0 && (a.After == 0 || wait < a.After) {
		a.After = wait
	}
	return wait <= 0
}

// Elapsed is Due for a span that began at a stored time. The API keeps whole seconds, so the span
// is counted from the end of that second and is never cut short.
func (a *Alarm) Elapsed(since time.Time, span time.Duration) bool {
	return a.Due(since.Truncate(time.Second).Add(time.Second + span))
}

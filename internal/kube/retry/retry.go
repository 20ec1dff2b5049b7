// Package retry holds how controllers back off and pace their writes.
package retry

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// AtOnce is the wait before a step is decided again that a stopped pod may be waiting for.
const AtOnce = 20 * time.Millisecond

// Controller gives a controller its workers, and a back-off per object that ends at limit.
func Controller(workers int, limit time.Duration) controller.Options {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, limit)
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             limiter,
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

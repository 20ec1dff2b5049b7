// Package controllers puts the manager together. Each concern has a package of its own below it.
package controllers

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	ctrl "sigs.k8s.io/controller-runtime"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/capacity"
	"berth.dev/berth/controllers/enforce"
	"berth.dev/berth/controllers/handback"
	"berth.dev/berth/controllers/ledger"
	"berth.dev/berth/controllers/nodemark"
	"berth.dev/berth/controllers/pool"
	"berth.dev/berth/controllers/task"
	"berth.dev/berth/controllers/view"
)

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;create;update,namespace=berth-system
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch,namespace=berth-system
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Options configure the manager's controllers.
type Options struct {
	// Namespace is where CSIStorageCapacities go.
	Namespace string
	// CreateTimeout is how long an agent has to make a volume.
	CreateTimeout time.Duration
	// Backoff is the first wait after a failed create, start or run, and the time that the
	// scheduler has to finish choosing for a pod's claims.
	Backoff time.Duration
}

// Scheme knows the kinds that Berth reads and writes.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(berth.AddToScheme, corev1.AddToScheme, appsv1.AddToScheme, policyv1.AddToScheme, storagev1.AddToScheme,
		schedulingv1.AddToScheme, coordinationv1.AddToScheme, authenticationv1.AddToScheme, authorizationv1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}

// Setup adds every controller to a manager whose cache has view.CacheOptions.
func Setup(ctx context.Context, mgr ctrl.Manager, o Options) (*view.View, error) {
	if err := view.AddIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return nil, err
	}
	v := view.New(mgr.GetClient())
	return v, errors.Join(
		pool.Setup(mgr, v, o.Backoff/5),
		ledger.Setup(mgr, v, ledger.Timing{Create: o.CreateTimeout, Backoff: o.Backoff}),
		capacity.Setup(ctx, mgr, v, o.Namespace),
		handback.Setup(mgr, v, o.Backoff),
		task.Setup(mgr, v, o.Backoff),
		enforce.Setup(mgr, v),
		nodemark.Setup(mgr, v),
	)
}

// Package marks has the small controllers that only keep a label, an annotation or a finalizer on an object.
package marks

import (
	"context"
	"errors"
	"maps"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/kube/control"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/kube/view"
)

type marker struct {
	control.Env
	// common are the labels that the manager adds to what it makes.
	common map[string]string
	// pause is the shortest wait for what no watch reports.
	pause time.Duration
}

// Setup adds the controllers to a manager.
func Setup(env control.Env, common map[string]string, pause time.Duration) error {
	m := &marker{env, common, pause}
	return errors.Join(
		m.setupClaims(), m.setupVolumes(), m.setupNodes(), m.setupImportedDisks(), m.setupUninstall(), m.setupUntrack(),
	)
}

// marking is a reconciler that has mark set the labels and annotations of an object, and writes them if they are new.
func marking[T any, P view.Pointer[T]](m *marker, mark func(*view.Reading, P)) reconcile.Func {
	return func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		in := m.View.Begin(ctx)
		object := view.One[T, P](in, req.Namespace, req.Name)
		if object == nil {
			return ctrl.Result{}, in.Err()
		}
		patch := plan.Edit("mark", object, func(o P) { mark(in, o) })
		if in.Err() != nil || !changesMarks(patch) {
			return ctrl.Result{}, in.Err()
		}
		return retry.Result(0, m.Doer.DoOne(ctx, patch))
	}
}

func changesMarks(p plan.Patch) bool {
	return !maps.Equal(p.Object.GetLabels(), p.Changed.GetLabels()) ||
		!maps.Equal(p.Object.GetAnnotations(), p.Changed.GetAnnotations())
}

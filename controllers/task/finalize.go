package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/kube/write"
)

// keepFinalizer holds a task only if something must happen when it is deleted.
func (r *reconciler) keepFinalizer(ctx context.Context, t *berth.StatefulTask) (changed bool, err error) {
	want := t.Spec.Retention.WhenDeleted == berth.Delete
	if want == controllerutil.ContainsFinalizer(t, berth.FinalizerRetention) {
		return false, nil
	}
	return true, r.setFinalizer(ctx, t, want)
}

func (r *reconciler) setFinalizer(ctx context.Context, t *berth.StatefulTask, on bool) error {
	return client.IgnoreNotFound(write.Patch(ctx, r.client, t, func(t *berth.StatefulTask) {
		if controllerutil.RemoveFinalizer(t, berth.FinalizerRetention); on {
			controllerutil.AddFinalizer(t, berth.FinalizerRetention)
		}
	}))
}

func (w *world) held() bool {
	return w.task != nil && w.task.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(w.task, berth.FinalizerRetention)
}

// finalize cleans up after a task that is going or gone. It waits for no node and no pod.
func (r *reconciler) finalize(ctx context.Context, cached *world) (time.Duration, error) {
	if len(leftovers(cached)) == 0 && !cached.held() {
		return 0, nil
	}
	w, err := r.observe(ctx, cached.key, true)
	if err != nil || !w.ending() {
		return time.Second, err
	}
	var errs []error
	for _, a := range leftovers(w) {
		errs = append(errs, a.apply(ctx, r.client))
	}
	if !w.held() {
		return 0, errors.Join(errs...)
	}
	done, err := r.applyWhenDeleted(ctx, w)
	if err != nil {
		write.Event(r.events, notice.Notice{Regarding: w.task, Type: corev1.EventTypeWarning, Reason: berth.ReasonStopping, Message: "the task waits for its claims to be deleted: " + err.Error()})
	} else if done {
		err = r.setFinalizer(ctx, w.task, false)
	}
	return time.Second, errors.Join(append(errs, err)...)
}

func leftovers(w *world) (actions []action) {
	for _, pod := range w.pods {
		if slices.Contains(pod.Finalizers, berth.FinalizerOutcome) {
			actions = append(actions, releasePod{pod})
		}
		// No kubelet will confirm that it has stopped. With the namespace going, nothing can take its place.
		if w.namespaceEnding && pod.Spec.NodeName != "" && eligible.Lost(w.nodes[pod.Spec.NodeName]) && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 {
			actions = append(actions, forcePod{pod})
		}
	}
	return actions
}

// applyWhenDeleted deletes the task's claims, unless it was not the task itself that someone meant
// to delete: its namespace or its CRD is going, or its pods were orphaned on purpose.
func (r *reconciler) applyWhenDeleted(ctx context.Context, w *world) (done bool, err error) {
	crd := &metav1.PartialObjectMetadata{}
	crd.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"})
	if err := r.live.Get(ctx, client.ObjectKey{Name: "statefultasks." + berth.GroupVersion.Group}, crd); err != nil {
		return false, fmt.Errorf("reading the CRD: %w", err)
	}
	// The garbage collector may have finished orphaning already. A task always has a revision to show it.
	var revisions appsv1.ControllerRevisionList
	if err := r.live.List(ctx, &revisions, client.InNamespace(w.key.Namespace), client.MatchingLabels{berth.LabelTask: w.key.Name}); err != nil {
		return false, fmt.Errorf("listing revisions: %w", err)
	}
	orphaned := slices.Contains(w.task.Finalizers, metav1.FinalizerOrphanDependents) ||
		slices.ContainsFunc(revisions.Items, func(rev appsv1.ControllerRevision) bool { return metav1.GetControllerOf(&rev) == nil })
	if crd.DeletionTimestamp != nil || orphaned || w.namespaceEnding || w.task.Spec.Retention.WhenDeleted != berth.Delete {
		return true, nil
	}
	done = true
	for _, v := range w.volumes {
		switch {
		case terminating(v):
		case discardable(v) || time.Since(w.task.DeletionTimestamp.Time) > orderPatience:
			err = errors.Join(err, deleteClaim{v, berth.CauseWhenDeleted}.apply(ctx, r.client))
		default:
			done = false
		}
	}
	return done, err
}

// orderPatience is how long a deleted task waits to put its order on a volume. Without the order
// the data goes to the trash, or is kept as an orphan.
const orderPatience = 30 * time.Second

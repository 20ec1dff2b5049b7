package cli

import (
	"context"
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/kube/write"
)

// predict runs the controller's own admission on a task, which need not exist, and stores nothing.
func (s *session) predict(ctx context.Context, t *berth.StatefulTask) (instance.Prediction, error) {
	w, err := s.view.Task(ctx, t)
	if err != nil {
		return instance.Prediction{}, err
	}
	trial := instance.RevisionOf(t).TrialPod(t)
	trial.OwnerReferences = nil
	// Someone who may not create pods gets an answer from the template alone.
	if pod, _ := write.TryPod(ctx, s, trial); pod != nil {
		w.Admitted = cluster.FilterFor(&pod.Spec)
	}
	return instance.Predict(w, time.Now()), nil
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
)

// patience is how long a command waits for the manager.
const patience = time.Minute

// submit creates a VolumeOperation that is named after the command.
func (s *session) submit(
	ctx context.Context, verb string, spec berth.VolumeOperationSpec,
) (*berth.VolumeOperation, error) {
	// Long enough for any honest clock, and short enough that the operation expires on time.
	spec.NotAfter = &metav1.Time{Time: time.Now().Add(operation.Retention / 2)}
	op := &berth.VolumeOperation{ObjectMeta: metav1.ObjectMeta{GenerateName: verb + "-"}, Spec: spec}
	err := s.Create(ctx, op)
	if meta.IsNoMatchError(err) {
		return nil, errors.New("this cluster has no VolumeOperations; install the chart of this plugin's release")
	}
	return op, err
}

// await waits for an operation to finish, and returns why it failed if it did. It calls watchers after each look.
func (s *session) await(
	ctx context.Context, op *berth.VolumeOperation, timeout time.Duration, watchers ...func(),
) error {
	finished := func(ctx context.Context) (bool, error) {
		var now berth.VolumeOperation
		if err := s.Get(ctx, client.ObjectKeyFromObject(op), &now); err != nil {
			return false, err
		}
		*op = now
		for _, watcher := range watchers {
			watcher()
		}
		return operation.Finished(op), nil
	}
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, timeout, true, finished)
	progress := meta.FindStatusCondition(op.Status.Conditions, berth.ConditionComplete)
	if err == nil && progress != nil {
		if progress.Status == metav1.ConditionTrue {
			return nil
		}
		return errors.New(progress.Message)
	}
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("volumeoperation/%s was deleted, which cancels it", op.Name)
	}
	if !wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("following volumeoperation/%s: %w", op.Name, err)
	}
	state := "the manager has not taken it up yet; check its pod"
	if progress != nil {
		state = progress.Message
	}
	return fmt.Errorf("%s\nIt goes on by itself; kubectl delete volumeoperation %s stops it", state, op.Name)
}

// perform submits an operation and waits for it.
func (s *session) perform(
	ctx context.Context, verb string, spec berth.VolumeOperationSpec, timeout time.Duration,
) (*berth.VolumeOperation, error) {
	op, err := s.submit(ctx, verb, spec)
	if err != nil {
		return nil, err
	}
	return op, s.await(ctx, op, timeout)
}

// unlessPassing drops an obstacle that the manager waits out.
func unlessPassing(err error) error {
	if _, passing := errors.AsType[plan.Wait](err); passing {
		return nil
	}
	return err
}

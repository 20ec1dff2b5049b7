package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

func (a *app) retire() *cobra.Command {
	var keepReplicas bool
	cmd := &cobra.Command{
		Use: "retire TASK INDEX...", Short: "Remove instances from anywhere in a task",
		Long: "Add instances to spec.retired, and lower replicas to match. " +
			"hooks.beforeRetire runs for each, and then retention.whenScaled applies.",
		Example: "  kubectl berth retire etcd 1 3",
		Args:    cobra.MinimumNArgs(2), ValidArgsFunction: a.completing(tasksThenInstances),
		RunE: a.onTask(func(ctx context.Context, s *session, shown *berth.StatefulTask, args []string) error {
			indexes, err := parseIndexes(args, shown.Spec.Indexes(), "an instance")
			if err != nil {
				return err
			}
			if err := s.describeRetirement(ctx, shown, indexes); err != nil {
				return err
			}
			if err := s.confirm(fmt.Sprintf("Retire %s of %s?", listOf(indexes), shown.Name)); err != nil {
				return err
			}
			err = s.editTask(ctx, shown.Name, func(t *berth.StatefulTask) error {
				if t.UID != shown.UID || t.Generation != shown.Generation {
					return errors.New("the task has changed meanwhile, so nothing was retired; run the command again")
				}
				if !keepReplicas {
					t.Spec.Replicas = new(int32(len(t.Spec.Indexes()) - len(indexes)))
				}
				t.Spec.Retired = union(t.Spec.Retired, indexes)
				return nil
			})
			if err == nil {
				s.tellHowToFollow(shown.Name)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&keepReplicas, "keep-replicas", false, "start as many new instances, at the next indexes")
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	return cmd
}

func (s *session) describeRetirement(ctx context.Context, t *berth.StatefulTask, indexes []int32) error {
	if t.Spec.Hooks.BeforeRetire != nil {
		s.printf("hooks.beforeRetire runs for each instance first, and nothing goes until it succeeds.\n")
	}
	all, err := s.taskClaims(ctx, t.Name)
	for _, c := range all {
		if !slices.Contains(indexes, claims.Ref(c).Index) || claims.Superseded(c) {
			continue
		}
		fate := "retained"
		switch policy := t.Spec.Retention.WhenScaled; {
		case policy.Releases() && !claims.MadeBy(c, t):
			fate = "retained, since this task did not make it"
		case policy == berth.Delete:
			fate = "ERASED, since whenScaled is Delete"
		case policy == berth.Trash:
			fate = "trashed, since whenScaled is Trash"
		}
		s.printf("The data of claim %s (%s) is %s.\n", c.Name, c.Status.Capacity.Storage(), fate)
	}
	return err
}

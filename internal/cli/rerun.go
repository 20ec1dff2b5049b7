package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/instance"
)

func (a *app) rerun() *cobra.Command {
	return &cobra.Command{
		Use: "rerun TASK [INDEX...]", Short: "Run the failed instances again, or the finished ones named",
		Long: "Set the annotation " + berth.AnnotationRerun + ". " +
			"An instance runs on the volumes that its retention policy kept, and otherwise on fresh ones.",
		Example: "  kubectl berth rerun batch\n  kubectl berth rerun batch 3 7",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: a.completing(tasksThenInstances),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			var indexes []int32
			err := s.editTask(ctx, args[0], func(t *berth.StatefulTask) (err error) {
				if indexes, err = toRerun(t, args[1:]); err == nil {
					request := listOf(indexes) + berth.RerunSuffix + time.Now().UTC().Format(time.RFC3339Nano)
					metav1.SetMetaDataAnnotation(&t.ObjectMeta, berth.AnnotationRerun, request)
				}
				return err
			})
			if err == nil {
				s.printf("Instances that run again: %s. ", listOf(indexes))
				s.tellHowToFollow(args[0])
			}
			return err
		}),
	}
}

func toRerun(t *berth.StatefulTask, named []string) ([]int32, error) {
	var finished, failed []int32
	for _, in := range t.Status.Instances {
		if in.State.Finished() && t.Spec.Wants(in.Index) {
			finished = append(finished, in.Index)
			if in.State == berth.InstanceFailed {
				failed = append(failed, in.Index)
			}
		}
	}
	switch {
	case !t.RunsToCompletion():
		return nil, fmt.Errorf("%s runs for good; kubectl berth restart %[1]s restarts it", t.Name)
	case instance.RerunWaits(t, &t.Status):
		return nil, fmt.Errorf("the last rerun of %s has not begun yet; if that lasts, check the manager's pod", t.Name)
	case len(named) > 0:
		return parseIndexes(named, finished, "a finished instance")
	case len(failed) == 0:
		return nil, fmt.Errorf("no instance of %s has failed; to run one that has succeeded again, name its index", t.Name)
	default:
		return failed, nil
	}
}

package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
)

func (a *app) stop() *cobra.Command {
	return &cobra.Command{
		Use: "stop TASK [INDEX...]", Short: "Stop some instances, or suspend the task, and keep the volumes",
		Long: "Add instances to spec.stopped, or with no index set spec.suspend. " +
			"The pods stop at once, whatever maxUnavailable says.",
		Example: "  kubectl berth stop db 2\n  kubectl berth stop db",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: a.completing(tasksThenInstances),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			return s.changeStops(ctx, args[0], func(spec *berth.StatefulTaskSpec) error {
				indexes, err := parseIndexes(args[1:], spec.Indexes(), "an instance")
				spec.Stopped, spec.Suspend = union(spec.Stopped, indexes), spec.Suspend || len(indexes) == 0
				return err
			})
		}),
	}
}

func (a *app) resume() *cobra.Command {
	return &cobra.Command{
		Use: "start TASK [INDEX...]", Short: "Start stopped instances again, or resume the task",
		Long: "Take instances out of spec.stopped. With no index, clear spec.suspend; " +
			"or if that is not set, all of spec.stopped.",
		Example: "  kubectl berth start db 2\n  kubectl berth start db",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: a.completing(tasksThenInstances),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			return s.changeStops(ctx, args[0], func(spec *berth.StatefulTaskSpec) error {
				indexes, err := parseIndexes(args[1:], union(spec.Indexes(), spec.Stopped), "an instance")
				switch {
				case len(args) > 1:
					spec.Stopped = slices.DeleteFunc(spec.Stopped, func(i int32) bool { return slices.Contains(indexes, i) })
				case spec.Suspend:
					spec.Suspend = false
				default:
					spec.Stopped = nil
				}
				return err
			})
		}),
	}
}

// changeStops edits a task, and says what does not run from now on.
func (s *session) changeStops(ctx context.Context, name string, change func(*berth.StatefulTaskSpec) error) error {
	var spec *berth.StatefulTaskSpec
	err := s.editTask(ctx, name, func(t *berth.StatefulTask) error {
		spec = &t.Spec
		return change(spec)
	})
	if err != nil {
		return err
	}
	if spec.Suspend {
		s.printf("%s is suspended, and keeps its volumes. kubectl berth start %[1]s resumes it.\n", name)
	} else {
		s.printf("Stopped instances of %s: %s.\n", name, listOf(spec.Stopped))
	}
	return nil
}

package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/kube/write"
)

func (s *session) task(ctx context.Context, name string) (*berth.StatefulTask, error) {
	t := &berth.StatefulTask{}
	return t, s.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, t)
}

func (s *session) taskClaims(ctx context.Context, task string) ([]*corev1.PersistentVolumeClaim, error) {
	in := s.view.Begin(ctx)
	return in.TaskClaims(client.ObjectKey{Namespace: s.namespace, Name: task}), in.Err()
}

// onTask makes a command of a function that needs the task which the first argument names. It gets the others.
func (a *app) onTask(run func(context.Context, *session, *berth.StatefulTask, []string) error) runFunc {
	return a.connected(func(ctx context.Context, s *session, args []string) error {
		t, err := s.task(ctx, args[0])
		if err != nil {
			return err
		}
		return run(ctx, s, t, args[1:])
	})
}

// editTask changes the latest version of a task. The change may be made more than once.
func (s *session) editTask(ctx context.Context, name string, change func(*berth.StatefulTask) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		t, err := s.task(ctx, name)
		if err != nil {
			return err
		}
		if t.Unreadable != "" {
			return fmt.Errorf("the spec of %s cannot be read; correct it first: %s", name, t.Unreadable)
		}
		changed := t.DeepCopy()
		if err := change(changed); err != nil {
			return err
		}
		return write.Patch(ctx, s, t, func(t *berth.StatefulTask) { *t = *changed })
	})
}

// parseIndexes reads arguments that must each be among some indexes, which what describes.
func parseIndexes(args []string, among []int32, what string) (indexes []int32, err error) {
	for _, arg := range args {
		index, isNumber := claims.Number(arg)
		if !isNumber || !slices.Contains(among, index) {
			return nil, fmt.Errorf("%q is not the index of %s; those are: %.200s", arg, what, listOf(among))
		}
		indexes = append(indexes, index)
	}
	return union(indexes), nil
}

func union(lists ...[]int32) []int32 {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

func listOf(indexes []int32) string {
	if len(indexes) == 0 {
		return "none"
	}
	return strings.Join(strings.Fields(strings.Trim(fmt.Sprint(indexes), "[]")), ",")
}

func (s *session) tellHowToFollow(task string) {
	s.printf("kubectl berth status %s --watch follows it.\n", task)
}

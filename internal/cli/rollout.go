package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
)

// restartedAt is the annotation that kubectl rollout restart uses.
const restartedAt = "kubectl.kubernetes.io/restartedAt"

func (a *app) restart() *cobra.Command {
	return &cobra.Command{
		Use: "restart TASK", Short: "Restart a task's pods in a rollout",
		Long: "Set the annotation " + restartedAt + " in the template. To restart one instance, delete its pod.",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completing(tasksOnly),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			return s.changeTemplate(ctx, args[0], func(t *berth.StatefulTask) (string, error) {
				if t.RunsToCompletion() {
					return "", fmt.Errorf("%s runs to completion; kubectl berth rerun %[1]s runs instances again", t.Name)
				}
				metav1.SetMetaDataAnnotation(&t.Spec.Template.ObjectMeta, restartedAt, time.Now().Format(time.RFC3339Nano))
				return t.Name + " restarts.", nil
			})
		}),
	}
}

// changeTemplate edits a task, prints what the change says of itself, and says what holds its rollout back.
func (s *session) changeTemplate(
	ctx context.Context, name string, change func(*berth.StatefulTask) (string, error),
) error {
	var outcome string
	var strategy berth.UpdateStrategy
	err := s.editTask(ctx, name, func(t *berth.StatefulTask) (err error) {
		strategy = t.Spec.UpdateStrategy
		outcome, err = change(t)
		return err
	})
	if err != nil {
		return err
	}
	s.printf("%s ", safe(outcome))
	s.tellHowToFollow(name)
	if strategy.Type == berth.OnDelete {
		s.warnf("Its updateStrategy is OnDelete, so each pod stays as it is until you delete it.")
	} else if strategy.Partition > 0 {
		s.warnf("Instances below the partition, %d, stay as they are.", strategy.Partition)
	}
	return nil
}

// version is one of a task's stored templates.
type version struct {
	Number      int64       `json:"number"`
	Revision    string      `json:"revision"`
	Created     metav1.Time `json:"created"`
	Current     bool        `json:"current"`
	Instances   []int32     `json:"instances,omitempty"`
	Images      []string    `json:"images"`
	ChangeCause string      `json:"changeCause,omitempty"`
	content     *instance.Revision
}

var versionColumns = []column[version]{
	{"NUMBER", false, func(v version) string {
		if v.Current {
			return fmt.Sprint(v.Number, " (current)")
		}
		return fmt.Sprint(v.Number)
	}},
	{"REVISION", false, func(v version) string { return v.Revision }},
	{"AGE", false, func(v version) string { return age(&v.Created) }},
	{"INSTANCES", false, func(v version) string { return fmt.Sprint(len(v.Instances)) }},
	{"IMAGES", false, func(v version) string { return strings.Join(v.Images, ",") }},
	{"CHANGE-CAUSE", false, func(v version) string { return v.ChangeCause }},
}

// versions lists a task's own revisions that can be read, oldest first.
func (s *session) versions(ctx context.Context, t *berth.StatefulTask) (all []version, err error) {
	var list appsv1.ControllerRevisionList
	err = s.List(ctx, &list, client.InNamespace(t.Namespace), client.MatchingLabels{berth.LabelTask: t.Name})
	newestFirst := slices.SortedFunc(slices.Values(cluster.Pointers(list.Items)), instance.NewestFirst)
	for _, stored := range slices.Backward(newestFirst) {
		rev, unreadable := instance.DecodeRevision(stored.Labels[berth.LabelRevision], stored.Data.Raw)
		if unreadable != nil || !metav1.IsControlledBy(stored, t) {
			continue
		}
		v := version{
			Number: stored.Revision, Revision: rev.Name, Created: stored.CreationTimestamp, content: rev,
			Current: rev.Same(instance.RevisionOf(t)), ChangeCause: stored.Annotations[instance.ChangeCause],
		}
		for _, c := range rev.Template.Spec.Containers {
			v.Images = append(v.Images, c.Image)
		}
		for _, in := range t.Status.Instances {
			if in.Revision == rev.Name {
				v.Instances = append(v.Instances, in.Index)
			}
		}
		all = append(all, v)
	}
	return all, err
}

func (a *app) history() *cobra.Command {
	var f format
	cmd := &cobra.Command{
		Use: "history TASK", Short: "List the templates that a task has had",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completing(tasksOnly),
		RunE: a.onTask(func(ctx context.Context, s *session, t *berth.StatefulTask, _ []string) error {
			all, err := s.versions(ctx, t)
			if err != nil {
				return err
			}
			return show(a, f, all, versionColumns, "The task has no stored template yet.")
		}),
	}
	f.bind(cmd)
	return cmd
}

func (a *app) undo() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use: "undo TASK", Short: "Go back to an earlier template",
		Long: "Write an earlier template, and its mount paths, into the spec. The data stays as it is; " +
			"kubectl berth rollback takes that back.",
		Example: "  kubectl berth undo db\n  kubectl berth undo db --to-revision 3",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: a.completing(tasksOnly),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			return s.changeTemplate(ctx, args[0], func(t *berth.StatefulTask) (string, error) {
				all, err := s.versions(ctx, t)
				if err != nil {
					return "", err
				}
				for _, v := range slices.Backward(all) {
					if to == fmt.Sprint(v.Number) || to == v.Revision || (to == "" && !v.Current) {
						outcome := fmt.Sprintf("%s goes back to revision %d (%s).", t.Name, v.Number, strings.Join(v.Images, ", "))
						return outcome, v.content.WriteInto(&t.Spec)
					}
				}
				return "", fmt.Errorf("%s has no such earlier template; see kubectl berth history %[1]s", t.Name)
			})
		}),
	}
	cmd.Flags().StringVar(&to, "to-revision", "", "its number or name in kubectl berth history; by default the one before")
	return cmd
}

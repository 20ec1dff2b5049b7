package cli

import (
	"context"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/kube/view"
)

// completing offers names from the cluster for a command's arguments.
func (a *app) completing(names func(context.Context, *session, []string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		s, err := a.connect()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return names(cmd.Context(), s, args), cobra.ShellCompDirectiveNoFileComp
	}
}

func nodesThenDisks(ctx context.Context, s *session, args []string) (names []string) {
	for _, m := range s.view.Glance(ctx).Fleet() {
		if len(args) == 0 {
			names = append(names, m.Node.Name)
		} else if len(args) == 1 && args[0] == m.Node.Name {
			for _, d := range m.Node.Disks {
				names = append(names, safe(d.Path))
			}
		}
	}
	return names
}

// names lists the objects of a kind, each after a prefix.
func (s *session) names(ctx context.Context, kind schema.GroupVersionKind, prefix string) (names []string) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind)
	_ = s.List(ctx, &list, client.InNamespace(s.namespace)) // A failure offers nothing.
	for _, o := range cluster.Pointers(list.Items) {
		names = append(names, prefix+o.Name)
	}
	return names
}

func namespaces(ctx context.Context, s *session, _ []string) []string {
	return s.names(ctx, corev1.SchemeGroupVersion.WithKind("NamespaceList"), "")
}

func subjects(ctx context.Context, s *session, args []string) []string {
	if len(args) > 0 {
		return nil
	}
	core := corev1.SchemeGroupVersion
	return slices.Concat(
		tasksThenIndexes(ctx, s, nil),
		s.names(ctx, core.WithKind("PodList"), "pod/"),
		s.names(ctx, core.WithKind("PersistentVolumeClaimList"), "claim/"),
	)
}

func tasksThenIndexes(ctx context.Context, s *session, args []string) (names []string) {
	if len(args) == 0 {
		return s.names(ctx, berth.GroupVersion.WithKind("StatefulTaskList"), "")
	}
	if t, _ := view.Find[berth.StatefulTask](ctx, s, s.namespace, args[0]); t != nil && len(args) == 1 {
		for _, in := range t.Status.Instances {
			names = append(names, strconv.Itoa(int(in.Index)))
		}
	}
	return names
}

func tasksOnly(ctx context.Context, s *session, args []string) []string {
	if len(args) > 0 {
		return nil
	}
	return tasksThenIndexes(ctx, s, nil)
}

// tasksThenInstances is for a command that takes several indexes.
func tasksThenInstances(ctx context.Context, s *session, args []string) []string {
	names := tasksThenIndexes(ctx, s, args[:min(1, len(args))])
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) })
}

func volumesOfTask(ctx context.Context, s *session, args []string) []string {
	if len(args) > 0 {
		if t, _ := view.Find[berth.StatefulTask](ctx, s, s.namespace, args[0]); t != nil {
			return volumeNames(t)
		}
	}
	return nil
}

func looseVolumes(ctx context.Context, s *session, _ []string) (ids []string) {
	all, err := s.census(ctx)
	if err != nil {
		return nil
	}
	for _, m := range all.Fleet {
		for _, v := range m.Ledger.Status.Volumes {
			if _, err := all.Unclaimed(m, v.ID); err == nil {
				ids = append(ids, string(v.ID))
			}
		}
	}
	return ids
}

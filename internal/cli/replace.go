package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/kube/write"
)

func (a *app) replace() *cobra.Command {
	var yes bool
	var volume string
	cmd := &cobra.Command{
		Use: "replace TASK INDEX", Short: "Start an instance again on fresh volumes, or on one fresh volume", Args: cobra.ExactArgs(2),
		ValidArgsFunction: a.completing(tasksThenIndexes),
		Example:           "  kubectl berth replace db 0\n  kubectl berth replace db 0 --volume data",
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			var t berth.StatefulTask
			if err := s.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: args[0]}, &t); err != nil {
				return err
			}
			old, err := s.claimsOf(ctx, &t, args[1], volume)
			if err != nil {
				return err
			}
			fate := "retained"
			if t.Spec.Retention.WhenReplaced == berth.Delete {
				fate = "ERASED, since whenReplaced is Delete"
			}
			for _, c := range old {
				a.printf("Claim %s (%s) is replaced by an empty one. Its data is %s.\n", c.Name, c.Status.Capacity.Storage(), fate)
			}
			if err := a.confirm(yes, "Stop the instance and go on?"); err != nil {
				return err
			}
			for _, c := range old {
				if err := write.Annotate(ctx, s, c, map[string]string{berth.AnnotationReplace: "true"}); err != nil {
					return err
				}
			}
			a.printf("The replacement starts when the disruption budget allows; kubectl berth explain %s follows it.\n", t.Name)
			return nil
		}),
	}
	cmd.Flags().StringVar(&volume, "volume", "", "replace only this volume; the others are kept if their node can hold it")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("volume", a.completing(volumesOfTask)))
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func volumeNames(t *berth.StatefulTask) (names []string) {
	for _, v := range t.Spec.Volumes {
		names = append(names, v.Name)
	}
	return names
}

func (s *session) claimsOf(ctx context.Context, t *berth.StatefulTask, index, volume string) ([]*corev1.PersistentVolumeClaim, error) {
	n, isNumber := claims.Number(index)
	if !isNumber || !slices.ContainsFunc(t.Status.Instances, func(in berth.InstanceStatus) bool { return in.Index == n && !in.State.Finished() }) {
		return nil, fmt.Errorf("%s has no unfinished instance %q; write an index, such as 0", t.Name, index)
	}
	inSpec := volumeNames(t)
	if volume != "" && !slices.Contains(inSpec, volume) {
		return nil, fmt.Errorf("%s has no volume %q; it has %s", t.Name, volume, strings.Join(inSpec, ", "))
	}
	var list corev1.PersistentVolumeClaimList
	if err := s.List(ctx, &list, client.InNamespace(t.Namespace), client.MatchingLabels{berth.LabelTask: t.Name}); err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(cluster.Pointers(list.Items), func(c *corev1.PersistentVolumeClaim) bool {
		ref := claims.Ref(c)
		return ref.Task == "" || ref.Index != n || claims.Superseded(c) || !slices.Contains(inSpec, ref.Volume) || (volume != "" && ref.Volume != volume)
	})
	if len(found) == 0 {
		return nil, fmt.Errorf("instance %d of %s has no claim to replace yet", n, t.Name)
	}
	return found, nil
}

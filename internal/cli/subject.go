package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/kube/view"
)

// claimSet is the claims that are copied at one instant: one claim, or all of an instance's.
type claimSet struct {
	claims     []*corev1.PersistentVolumeClaim
	ofInstance bool
}

// snapshotName is that of one claim's snapshot, in a set of snapshots with a name.
func (s claimSet) snapshotName(name string, c *corev1.PersistentVolumeClaim) string {
	if ref := claims.Ref(c); s.ofInstance {
		return fmt.Sprintf("%s-%s-%d", name, ref.Volume, ref.Index)
	}
	return name
}

// list joins a name for each claim, or is empty if there is only one.
func (s claimSet) list(name func(*corev1.PersistentVolumeClaim) string) string {
	var names []string
	for _, c := range s.claims {
		names = append(names, name(c))
	}
	if len(names) == 1 {
		return ""
	}
	return strings.Join(names, ",")
}

func isClaimKind(kind string) bool {
	return slices.Contains([]string{"claim", "pvc", "persistentvolumeclaim"},
		strings.TrimSuffix(strings.ToLower(kind), "s"))
}

// claimSets reads the arguments claim/NAME, or TASK with an index or for all instances. It needs only the
// namespace's rights.
func (s *session) claimSets(ctx context.Context, args []string) (sets []claimSet, err error) {
	switch kind, name, found := strings.Cut(args[0], "/"); {
	case !found:
		sets, err = s.instanceSets(ctx, args)
	case isClaimKind(kind) && len(args) == 1:
		c := &corev1.PersistentVolumeClaim{}
		sets = []claimSet{{claims: []*corev1.PersistentVolumeClaim{c}}}
		err = s.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, c)
	default:
		err = errors.New("write claim/NAME, or a task and perhaps an index, such as db 0")
	}
	if err != nil {
		return nil, err
	}
	for _, set := range sets {
		for _, c := range set.claims {
			if c.Status.Phase != corev1.ClaimBound {
				return nil, fmt.Errorf("claim %s has no volume; kubectl berth explain claim/%[1]s says why", c.Name)
			}
		}
	}
	return sets, nil
}

func (s *session) instanceSets(ctx context.Context, args []string) (sets []claimSet, err error) {
	key := client.ObjectKey{Namespace: s.namespace, Name: args[0]}
	all, err := view.TaskClaims(ctx, s, key, client.MatchingLabels{berth.LabelTask: key.Name})
	if err != nil {
		return nil, err
	}
	byIndex := map[int32][]*corev1.PersistentVolumeClaim{}
	for _, c := range all {
		index := claims.Ref(c).Index
		if !claims.Superseded(c) && c.DeletionTimestamp == nil && (len(args) == 1 || args[1] == fmt.Sprint(index)) {
			byIndex[index] = append(byIndex[index], c)
		}
	}
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		sets = append(sets, claimSet{byIndex[index], true})
	}
	if len(sets) == 0 {
		return nil, fmt.Errorf("namespace %s has no task and instance %q with volumes; for a claim, write claim/NAME",
			s.namespace, strings.Join(args, " "))
	}
	return sets, nil
}

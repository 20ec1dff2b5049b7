package view

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/volumes"
)

// The cache's indexes.
const (
	byNode   = "berth.node"
	byClaim  = "berth.claim"
	bySource = "berth.source"
	byHandle = "berth.handle"
	byTrait  = "berth.trait"
	// ByTask indexes pods, claims and revisions.
	ByTask = "berth.task"
)

// The values of byTrait.
const (
	unscheduled = "unscheduled"
	placeholder = "placeholder"
	repelling   = "repelling"
)

func traitsOf(o client.Object) (traits []string) {
	pod := o.(*corev1.Pod)
	owner, named := strings.CutPrefix(pod.Name, berth.PlaceholderPrefix)
	switch {
	case named && len(pod.OwnerReferences) == 1 && string(pod.OwnerReferences[0].UID) == owner:
		traits = append(traits, placeholder)
	case pod.Spec.NodeName == "" && len(pod.Spec.Volumes) > 0 && !claims.Ended(pod):
		traits = append(traits, unscheduled)
	}
	if route.RepelsOtherNamespaces(pod) {
		traits = append(traits, repelling)
	}
	return traits
}

func nonEmpty(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}

// AddIndexes prepares the cache that the view reads from.
func (v *View) AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	v.cache = v
	task := func(o client.Object) []string { return nonEmpty(o.GetLabels()[berth.LabelTask]) }
	return errors.Join(
		indexer.IndexField(ctx, &corev1.Pod{}, ByTask, task),
		indexer.IndexField(ctx, &corev1.Pod{}, byTrait, traitsOf),
		indexer.IndexField(ctx, &corev1.PersistentVolumeClaim{}, ByTask, task),
		indexer.IndexField(ctx, &appsv1.ControllerRevision{}, ByTask, task),
		indexer.IndexField(ctx, &corev1.Pod{}, byClaim, func(o client.Object) (names []string) {
			for _, name := range claims.Of(o.(*corev1.Pod)) {
				names = append(names, name)
			}
			return names
		}),
		indexer.IndexField(ctx, &corev1.PersistentVolumeClaim{}, byNode, func(o client.Object) []string {
			if c := o.(*corev1.PersistentVolumeClaim); c.Spec.VolumeName == "" {
				return nonEmpty(claims.SelectedNode(c))
			}
			return nil
		}),
		indexer.IndexField(ctx, &berth.DiskLedger{}, bySource, func(o client.Object) (nodes []string) {
			for _, r := range cluster.Pointers(o.(*berth.DiskLedger).Spec.Reservations) {
				if r.Fill != nil {
					nodes = append(nodes, r.Fill.From.Node)
				}
			}
			return nodes
		}),
		indexer.IndexField(ctx, &berth.DiskLedger{}, byHandle, func(o client.Object) []string {
			return snapshots.HandlesOn(o.(*berth.DiskLedger))
		}),
		indexer.IndexField(ctx, &corev1.PersistentVolume{}, byClaim, func(o client.Object) []string {
			return []string{lifecycle.ClaimOf(o.(*corev1.PersistentVolume)).String()}
		}),
		indexer.IndexField(ctx, &corev1.PersistentVolume{}, byNode, func(o client.Object) []string {
			if at, ours := volumes.Locate(o.(*corev1.PersistentVolume)); ours {
				return []string{at.Node}
			}
			return nil
		}),
	)
}

// VolumesOn lists Berth's PersistentVolumes on a node, by name.
func (v *View) VolumesOn(ctx context.Context, node string) ([]*corev1.PersistentVolume, error) {
	pvs, err := List[corev1.PersistentVolume](ctx, v, client.MatchingFields{byNode: node})
	return byAge(pvs), err
}

// FillingFrom names the nodes that have a copy under way from one.
func (v *View) FillingFrom(ctx context.Context, node string) ([]string, error) {
	return v.nodesWith(ctx, bySource, node)
}

// Holders names the nodes that have a copy of a snapshot.
func (v *View) Holders(ctx context.Context, handle berth.VolumeID) ([]string, error) {
	return v.nodesWith(ctx, byHandle, string(handle))
}

func (v *View) nodesWith(ctx context.Context, index, value string) (names []string, err error) {
	ledgers, err := List[berth.DiskLedger](ctx, v.cache, client.MatchingFields{index: value})
	for _, l := range ledgers {
		names = append(names, l.Name)
	}
	return names, err
}

// Selecting lists the unbound claims for which the scheduler has chosen a node, oldest first.
func (v *View) Selecting(ctx context.Context, node string) ([]*corev1.PersistentVolumeClaim, error) {
	unbound, err := List[corev1.PersistentVolumeClaim](ctx, v, client.MatchingFields{byNode: node})
	return byAge(unbound), err
}

// Users lists the pods that name a claim and have not ended, oldest first.
func (v *View) Users(ctx context.Context, namespace, claim string) ([]*corev1.Pod, error) {
	pods, err := List[corev1.Pod](ctx, v, client.InNamespace(namespace), client.MatchingFields{byClaim: claim})
	return byAge(slices.DeleteFunc(pods, claims.Ended)), err
}

// Unscheduled lists the pods that have claims and no node.
func (v *View) Unscheduled(ctx context.Context) ([]*corev1.Pod, error) {
	return List[corev1.Pod](ctx, v, client.MatchingFields{byTrait: unscheduled})
}

// Placeholders lists the pods that ask for a node.
func (v *View) Placeholders(ctx context.Context) ([]*corev1.Pod, error) {
	return List[corev1.Pod](ctx, v, client.MatchingFields{byTrait: placeholder})
}

// Repelling lists the pods that keep away from other namespaces' pods.
func (v *View) Repelling(ctx context.Context) ([]*corev1.Pod, error) {
	return List[corev1.Pod](ctx, v, client.MatchingFields{byTrait: repelling})
}

// Consumer is the oldest pod that waits for a claim, or nil.
func (v *View) Consumer(ctx context.Context, c *corev1.PersistentVolumeClaim) (*corev1.Pod, error) {
	pods, err := v.Users(ctx, c.Namespace, c.Name)
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil {
			return pod, nil
		}
	}
	return nil, err
}

func byAge[T client.Object](objects []T) []T {
	slices.SortFunc(objects, func(a, b T) int {
		older := a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
		return cmp.Or(older, strings.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

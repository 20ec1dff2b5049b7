package cli

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/placement"
)

// explainSet judges a StatefulSet's replicas together, and gives that verdict for each claim template on a pool.
func (s *explainer) explainSet(ctx context.Context, set *appsv1.StatefulSet) ([]explanation, error) {
	var requests []placement.Volume
	var refused []explanation
	for _, template := range set.Spec.VolumeClaimTemplates {
		c := template.DeepCopy()
		c.Namespace, c.Name = set.Namespace, claimPrefix(set, template.Name)+"N"
		switch request, refusal, ours, err := s.request(ctx, c, template.Name); {
		case err != nil:
			return nil, err
		case !ours:
			s.warnf("Skipping a template: %s.", notOurs(c))
		case refusal != nil:
			e := explanation{Subject: "claim/" + c.Name}
			e.refuse(diagnosis.Advise(refusal))
			refused = append(refused, e)
		default:
			requests = append(requests, request)
		}
	}
	if len(refused) > 0 || len(requests) == 0 {
		return refused, nil
	}
	replicas, err := s.replicas(ctx, set, requests)
	if err != nil {
		return nil, err
	}
	f := diagnosis.ForecastReplicas(s.fleet, &set.Spec.Template, replicas)
	all := make([]explanation, len(requests))
	for i, request := range requests {
		all[i].Subject = "claim/" + claimPrefix(set, request.Name) + "N"
		all[i].forecast("replica", f.Fitting, f.Last.Ordinal, f.Diagnosis)
		if f.Last.Volumes != nil {
			all[i].Disks = s.judge(f.Nodes, f.Last.Volumes[i:i+1])
		}
	}
	return all, nil
}

func claimPrefix(set *appsv1.StatefulSet, template string) string {
	return fmt.Sprintf("%s-%s-", template, set.Name)
}

// replicas yields those that have volumes, and then the others one by one, since there may be billions.
func (s *explainer) replicas(
	ctx context.Context, set *appsv1.StatefulSet, requests []placement.Volume,
) (iter.Seq[diagnosis.Replica], error) {
	placed, err := s.placedReplicas(ctx, set, requests)
	first := int64(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	end := first + int64(ptr.Deref(set.Spec.Replicas, 1))
	return func(yield func(diagnosis.Replica) bool) {
		for _, ordinal := range slices.Sorted(maps.Keys(placed)) {
			if ordinal >= first && ordinal < end && !yield(*placed[ordinal]) {
				return
			}
		}
		for ordinal := first; ordinal < end; ordinal++ {
			if placed[ordinal] == nil && !yield(diagnosis.Replica{Ordinal: ordinal, Volumes: requests}) {
				return
			}
		}
	}, err
}

// placedReplicas finds, by ordinal, the replicas that have a volume already.
func (s *explainer) placedReplicas(
	ctx context.Context, set *appsv1.StatefulSet, requests []placement.Volume,
) (map[int64]*diagnosis.Replica, error) {
	var list corev1.PersistentVolumeClaimList
	if err := s.List(ctx, &list, client.InNamespace(set.Namespace)); err != nil {
		return nil, err
	}
	placed := map[int64]*diagnosis.Replica{}
	for _, c := range cluster.Pointers(list.Items) {
		for i, request := range requests {
			suffix, named := strings.CutPrefix(c.Name, claimPrefix(set, request.Name))
			ordinal, err := strconv.ParseInt(suffix, 10, 64)
			if !named || err != nil {
				continue
			}
			for _, m := range s.fleet {
				r := m.ForClaim(c.UID)
				if r == nil {
					continue
				}
				if placed[ordinal] == nil {
					placed[ordinal] = &diagnosis.Replica{Ordinal: ordinal, Node: m.Node.Name, Volumes: slices.Clone(requests)}
				}
				placed[ordinal].Volumes[i].On = r.Disk
			}
		}
	}
	return placed, nil
}

package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/marathon"
)

// read returns a file's text, or that of standard input for "-".
func (a *app) read(name string) ([]byte, error) {
	if name == "-" {
		return marathon.ReadText(a.In)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	text, err := marathon.ReadText(f)
	return text, errors.Join(err, f.Close())
}

func (s *explainer) explainFiles(ctx context.Context, files []string) (all []explanation, err error) {
	for _, name := range files {
		text, err := s.read(name)
		documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
		for err == nil {
			var document runtime.RawExtension
			if err = documents.Decode(&document); err == nil && len(document.Raw) > 0 {
				all, err = s.explainDocument(ctx, document.Raw, all)
			}
		}
		if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if len(all) == 0 {
		return nil, errors.New("there is no StatefulTask, claim or claim template on a DiskPool in the input")
	}
	return all, nil
}

func (s *explainer) explainDocument(ctx context.Context, document []byte, all []explanation) ([]explanation, error) {
	var head metav1.PartialObjectMetadata
	if err := yaml.Unmarshal(document, &head); err != nil {
		return nil, err
	}
	var err error
	switch head.Kind {
	case "StatefulTask":
		t := &berth.StatefulTask{}
		if err = s.dryRun(ctx, &head, document, t); err == nil {
			all = append(all, s.forecast(ctx, t))
		}
	case "PersistentVolumeClaim":
		c := &corev1.PersistentVolumeClaim{}
		if err = s.dryRun(ctx, &head, document, c); err == nil {
			all = append(all, s.explainClaim(ctx, c))
		}
	case "StatefulSet":
		set := &appsv1.StatefulSet{}
		if err = s.dryRun(ctx, &head, document, set); err == nil {
			all = append(all, s.explainSet(set)...)
		}
	default:
		s.warnf("Skipping %s %s: only tasks, StatefulSets and claims are tried.", head.Kind, head.Name)
	}
	return all, cmp.Or(err, s.in.Err())
}

// dryRun has the API server validate a document and fill in its defaults.
func (s *session) dryRun(
	ctx context.Context, head *metav1.PartialObjectMetadata, document []byte, into client.Object,
) error {
	into.SetName(head.Name)
	into.SetNamespace(cmp.Or(head.Namespace, s.namespace))
	apply := client.RawPatch(types.ApplyPatchType, document)
	err := s.Patch(ctx, into, apply, client.DryRunAll, client.FieldOwner("kubectl-berth"), client.ForceOwnership)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the namespace must exist for a dry run: %w", err)
	}
	return err
}

// explainSet judges a StatefulSet's replicas together, and gives that verdict for each claim template on a pool.
func (s *explainer) explainSet(set *appsv1.StatefulSet) []explanation {
	var requests []placement.Volume
	var refused []explanation
	for _, template := range set.Spec.VolumeClaimTemplates {
		c := template.DeepCopy()
		c.Namespace, c.Name = set.Namespace, claimPrefix(set, template.Name)+"N"
		switch request, refusal, ours := s.request(c, template.Name); {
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
		return refused
	}
	f := diagnosis.ForecastReplicas(s.fleet, &set.Spec.Template, s.replicas(set, requests))
	all := make([]explanation, len(requests))
	for i, request := range requests {
		all[i].Subject = "claim/" + claimPrefix(set, request.Name) + "N"
		all[i].forecast("replica", f.Fitting, f.Last.Ordinal, f.Diagnosis)
		if f.Last.Volumes != nil {
			all[i].Disks = s.judge(f.Nodes, f.Last.Volumes[i:i+1])
		}
	}
	return all
}

func claimPrefix(set *appsv1.StatefulSet, template string) string {
	return fmt.Sprintf("%s-%s-", template, set.Name)
}

// replicas yields those that have volumes, and then the others one by one, since there may be billions.
func (s *explainer) replicas(set *appsv1.StatefulSet, requests []placement.Volume) iter.Seq[diagnosis.Replica] {
	placed := s.placedReplicas(set, requests)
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
	}
}

// placedReplicas finds, by ordinal, the replicas that have a volume already.
func (s *explainer) placedReplicas(set *appsv1.StatefulSet, requests []placement.Volume) map[int64]*diagnosis.Replica {
	placed := map[int64]*diagnosis.Replica{}
	for _, c := range view.All[corev1.PersistentVolumeClaim](s.in, client.InNamespace(set.Namespace)) {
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
	return placed
}

package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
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
	var e explanation
	var err error
	switch head.Kind {
	case "StatefulTask":
		t := &berth.StatefulTask{}
		if err = s.dryRun(ctx, &head, document, t); err == nil {
			e, err = s.forecast(ctx, t)
		}
	case "PersistentVolumeClaim":
		c := &corev1.PersistentVolumeClaim{}
		if err = s.dryRun(ctx, &head, document, c); err == nil {
			e, err = s.explainClaim(ctx, c)
		}
	case "StatefulSet":
		set := &appsv1.StatefulSet{}
		if err := s.dryRun(ctx, &head, document, set); err != nil {
			return nil, err
		}
		templates, err := s.explainSet(ctx, set)
		return append(all, templates...), err
	default:
		s.warnf("Skipping %s %s: only tasks, StatefulSets and claims are tried.", head.Kind, head.Name)
		return all, nil
	}
	return append(all, e), err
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

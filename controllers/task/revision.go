package task

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// revision is the part of a spec that a pod must restart for. It holds the user's words only, so
// nothing that Berth adds to a pod, now or in a later version, counts as a change.
type revision struct {
	Template corev1.PodTemplateSpec `json:"template"`
	Mounts   []mount                `json:"mounts"`
	name     string
}

type mount struct {
	Name string `json:"name"`
	Path string `json:"path,omitempty"`
}

func (rev *revision) mounts(volume string) bool {
	return slices.ContainsFunc(rev.Mounts, func(m mount) bool { return m.Name == volume })
}

// encode sorts the keys. The API server does so in every patch of a ControllerRevision, and refuses
// the patch if the bytes then differ, even one that only takes off an owner.
func (rev *revision) encode() ([]byte, error) {
	data, err := json.Marshal(rev)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := utiljson.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func revisionOf(t *berth.StatefulTask) *revision {
	rev := &revision{Template: t.Spec.Template}
	for _, v := range t.Spec.Volumes {
		rev.Mounts = append(rev.Mounts, mount{v.Name, string(v.MountPath)})
	}
	slices.SortFunc(rev.Mounts, func(a, b mount) int { return strings.Compare(a.Name, b.Name) })
	return rev
}

// keepRevision reads the stored revisions and stores the present one, once the API server has shown
// that it would take its pods. No running pod is stopped for a template that cannot start.
func (r *reconciler) keepRevision(ctx context.Context, w *world) (*issue, error) {
	var list appsv1.ControllerRevisionList
	if err := r.view.List(ctx, &list, client.InNamespace(w.key.Namespace), client.MatchingFields{view.ByTask: w.key.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing revisions: %w", err)
	}
	w.stored, w.revisions = cluster.Pointers(list.Items), map[string]*revision{}
	present := revisionOf(w.task)
	for _, stored := range w.stored {
		rev := &revision{name: stored.Labels[berth.LabelRevision]}
		if json.Unmarshal(stored.Data.Raw, rev) != nil {
			continue
		}
		// Compared by meaning, so that another encoding in a later version restarts nothing.
		if w.revisions[rev.name] = rev; equality.Semantic.DeepEqual(rev.Template, present.Template) && slices.Equal(rev.Mounts, present.Mounts) {
			w.current = rev.name
		}
		if err := r.adopt(ctx, w.task, stored); err != nil {
			return nil, err
		}
	}
	if w.current != "" {
		return nil, nil
	}
	data, err := present.encode()
	if err != nil {
		return nil, err
	}
	present.name = fmt.Sprintf("%.5x", sha256.Sum256(data))
	w.current = present.name
	if w.task.Status.Revision != present.name || !slices.ContainsFunc(w.task.Status.Instances, func(in berth.InstanceStatus) bool { return in.Revision == present.name }) {
		if why, err := r.tryPod(ctx, w.task, present); why != nil || err != nil {
			return why, err
		}
	}
	w.revisions[present.name] = present
	stored := &appsv1.ControllerRevision{ObjectMeta: companionMeta(w.task), Data: runtime.RawExtension{Raw: data}, Revision: w.task.Generation}
	stored.Name += "." + present.name
	stored.Labels[berth.LabelRevision] = present.name
	_, err = keep(ctx, r, w.task, stored)
	return nil, err
}

func (r *reconciler) tryPod(ctx context.Context, t *berth.StatefulTask, rev *revision) (*issue, error) {
	id, names := claims.Instance{Task: t.Name}, map[string]string{}
	for _, m := range rev.Mounts {
		names[m.Name] = id.ClaimName(m.Name)
	}
	switch err := r.client.Create(ctx, rev.pod(t, id, names, ""), client.DryRunAll); {
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return &issue{berth.ReasonInvalidSpec, "the template makes no valid pod: " + err.Error()}, nil
	case apierrors.IsForbidden(err) && !strings.Contains(err.Error(), "exceeded quota"):
		// The pod that this one would replace still counts against a quota, so that proves nothing.
		return &issue{berth.ReasonCreateRefused, err.Error()}, nil
	case apierrors.IsAlreadyExists(err), apierrors.IsForbidden(err):
		return nil, nil
	default:
		return nil, err
	}
}

func (r *reconciler) pruneRevisions(ctx context.Context, w *world, p *plan) error {
	var errs []error
	for _, stored := range w.stored {
		name := stored.Labels[berth.LabelRevision]
		if name != w.current && metav1.IsControlledBy(stored, w.task) &&
			!slices.ContainsFunc(p.status.Instances, func(in berth.InstanceStatus) bool { return in.Revision == name && !in.State.Finished() }) &&
			!slices.ContainsFunc(w.pods, func(pod *corev1.Pod) bool { return pod.Labels[berth.LabelRevision] == name }) {
			errs = append(errs, write.Delete(ctx, r.client, stored))
		}
	}
	return errors.Join(errs...)
}

package task

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// admissionLife is how long admission is trusted to go on adding the same to a task's pods.
const admissionLife = time.Minute

// keepRevision reads the stored revisions and stores the present one, once the API server has shown
// that it would take its pods. No running pod is stopped for a template that cannot start.
func (r *reconciler) keepRevision(ctx context.Context, o *observation) (*berth.Cause, error) {
	present := instance.RevisionOf(o.Task)
	in := r.View.Begin(ctx)
	if o.readRevisions(in, present); in.Err() != nil {
		return nil, in.Err()
	}
	for _, stored := range o.stored {
		if err := r.adopt(ctx, o.Task, stored); err != nil {
			return nil, err
		}
	}
	if o.Current != "" {
		return nil, nil
	}
	data, name, err := present.Encode()
	if err != nil {
		return nil, err
	}
	present.Name, o.Current = name, name
	runsIt := func(in berth.InstanceStatus) bool { return in.Revision == name }
	if o.Task.Status.Revision != name || !slices.ContainsFunc(o.Task.Status.Instances, runsIt) {
		if why, err := r.tryPod(ctx, o, present); why != nil || err != nil {
			return why, err
		}
	}
	o.Revisions[name] = present
	stored := &appsv1.ControllerRevision{
		ObjectMeta: companionMeta(o.Task), Data: runtime.RawExtension{Raw: data}, Revision: o.Task.Generation,
	}
	stored.Name += "." + name
	stored.Labels[berth.LabelRevision] = name
	if cause := o.Task.Annotations[instance.ChangeCause]; cause != "" {
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, instance.ChangeCause, cause)
	}
	_, err = keep(ctx, r, o.Task, stored)
	return nil, err
}

// readRevisions decodes only those that are in use, since anyone in the namespace can store more.
func (o *observation) readRevisions(in *view.Reading, present *instance.Revision) {
	o.stored, o.Revisions = in.Revisions(o.key), map[string]*instance.Revision{}
	inUse := instance.RevisionsInUse(&o.Task.Status, o.Pods)
	for _, stored := range o.stored {
		name := stored.Labels[berth.LabelRevision]
		if !inUse[name] || stored.Name != o.key.Name+"."+name {
			continue
		}
		rev, unreadable := instance.DecodeRevision(name, stored.Data.Raw)
		if unreadable != nil {
			continue
		}
		o.Revisions[rev.Name] = rev
		if rev.Same(present) {
			o.Current = rev.Name
		}
	}
}

// tryPod asks the API server whether it would take a revision's pods, and remembers what it adds to them.
func (r *reconciler) tryPod(ctx context.Context, o *observation, rev *instance.Revision) (*berth.Cause, error) {
	pod, err := write.TryPod(ctx, r.Doer.Client, rev.TrialPod(o.Task))
	if pod != nil {
		o.Admitted = cluster.FilterFor(&pod.Spec)
	}
	o.Has |= instance.ReadAdmitted
	o.memory.admitted, o.memory.admittedUntil = o.Admitted, time.Now().Add(admissionLife)
	switch {
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return berth.Because(berth.ReasonInvalidSpec, "the template makes no valid pod: %v", err), nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		// The pod that this one would replace still counts against a quota, so that proves nothing. Only
		// its words tell this refusal from a policy's: the API server gives it no cause.
		return nil, nil
	}
	if why := refusalOf(err, "create the task's pods"); why != nil {
		return why, nil
	}
	return nil, err
}

package task

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// keepCompanions keeps the objects that a task has one of. What the API server refuses is a problem
// to report, and holds up nothing else.
func (r *reconciler) keepCompanions(ctx context.Context, o *observation) error {
	for _, step := range []struct {
		what string
		keep func(context.Context, *observation) (*berth.Cause, error)
	}{
		{"store the task's ControllerRevision", r.keepRevision},
		{"make the task's Service", r.keepService},
		{"make the task's PodDisruptionBudget", r.keepBudget},
		{"read the restart priority class", r.findRestartClass},
	} {
		why, err := step.keep(ctx, o)
		if err != nil {
			// One that exists by now is a lost race, not a stranger's.
			if why = refusalOf(err, step.what); why == nil || apierrors.IsAlreadyExists(err) {
				return err
			}
		}
		o.Problem = cmp.Or(o.Problem, why)
	}
	return nil
}

func companionMeta(t *berth.StatefulTask) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: t.Namespace, Name: t.Name,
		Labels: map[string]string{berth.LabelTask: t.Name}, OwnerReferences: instance.OwnedBy(t),
	}
}

func isTasks(o client.Object, t *berth.StatefulTask) bool {
	return o.GetLabels()[berth.LabelTask] == t.Name && instance.Ownable(o, t.Name)
}

// keep creates an object unless one of its name exists, and returns the one that does.
func keep[T any, P view.Pointer[T]](ctx context.Context, r *reconciler, t *berth.StatefulTask, want P) (P, error) {
	// The cache holds only tasks' objects, so a stranger's shows only in the API server.
	for _, from := range []client.Reader{r.View, r.Live} {
		have, err := view.Find[T, P](ctx, from, want.GetNamespace(), want.GetName())
		if err != nil {
			return nil, err
		}
		if have != nil {
			return have, r.adopt(ctx, t, have)
		}
	}
	return want, r.Doer.Client.Create(ctx, want)
}

// adopt takes over what an earlier task of the same name left.
func (r *reconciler) adopt(ctx context.Context, t *berth.StatefulTask, o client.Object) error {
	if !isTasks(o, t) || metav1.IsControlledBy(o, t) || o.GetDeletionTimestamp() != nil {
		return nil
	}
	// A stale task could claim back what its own deletion had orphaned, and take it along.
	live, err := view.Find[berth.StatefulTask](ctx, r.Live, t.Namespace, t.Name)
	if live == nil || live.UID != t.UID || live.DeletionTimestamp != nil {
		return err
	}
	own := func(o client.Object) { o.SetOwnerReferences(instance.OwnedBy(t)) }
	return client.IgnoreNotFound(write.Patch(ctx, r.Doer.Client, o, own))
}

// keepService gives the instances names that resolve before they are ready, so that peers can find
// each other in order to become ready.
func (r *reconciler) keepService(ctx context.Context, o *observation) (*berth.Cause, error) {
	t := o.Task
	if subdomain := t.Spec.Template.Spec.Subdomain; subdomain != "" && subdomain != t.Name {
		return nil, nil
	}
	// A template that the API server has refused may have ports that no Service can.
	rev := o.Revisions[o.Current]
	setPorts := func(s *corev1.Service) {
		byHand := len(s.Spec.Ports) > 0 && s.Annotations[berth.AnnotationPorts] == ""
		if rev != nil && !byHand && !slices.EqualFunc(s.Spec.Ports, rev.Ports(), samePort) {
			s.Spec.Ports = rev.Ports()
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, berth.AnnotationPorts, "template")
		}
	}
	want := &corev1.Service{ObjectMeta: companionMeta(t), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, Selector: instance.Members(t), PublishNotReadyAddresses: true,
	}}
	setPorts(want)
	switch have, err := keep(ctx, r, t, want); {
	case err != nil:
		return nil, err
	case have.Spec.ClusterIP != corev1.ClusterIPNone:
		return berth.Because(berth.ReasonNameConflict, "Service %s is not headless, so the instances have no DNS names; "+
			"rename it, or name a headless Service of your own in template.spec.subdomain", t.Name), nil
	case isTasks(have, t):
		return nil, patchIfChanged(ctx, r.Doer.Client, have, setPorts)
	default:
		return nil, nil
	}
}

// samePort lets someone add an appProtocol, which a template cannot state.
func samePort(have, want corev1.ServicePort) bool {
	have.AppProtocol = nil
	return have == want
}

func patchIfChanged[T client.Object](ctx context.Context, c client.Writer, object T, change func(T)) error {
	changed := object.DeepCopyObject().(T)
	if change(changed); equality.Semantic.DeepEqual(object, changed) {
		return nil
	}
	return write.Patch(ctx, c, object, change)
}

// keepBudget writes minAvailable, which needs no help from the scale subresource.
func (r *reconciler) keepBudget(ctx context.Context, o *observation) (*berth.Cause, error) {
	t := o.Task
	if t.RunsToCompletion() {
		return nil, nil
	}
	setLimits := func(b *policyv1.PodDisruptionBudget) {
		least, unhealthy := max(0, instance.Budgeted(t)-t.Spec.MaxUnavailable), policyv1.AlwaysAllow
		delete(b.Annotations, berth.AnnotationOwnStops)
		if t.Spec.ProtectFromDrain {
			least, unhealthy = instance.Budgeted(t), policyv1.IfHealthyBudget
			metav1.SetMetaDataAnnotation(&b.ObjectMeta, berth.AnnotationOwnStops, fmt.Sprint(t.Spec.MaxUnavailable))
		}
		b.Spec.MinAvailable, b.Spec.MaxUnavailable = new(intstr.FromInt32(least)), nil
		b.Spec.UnhealthyPodEvictionPolicy = &unhealthy
	}
	want := &policyv1.PodDisruptionBudget{ObjectMeta: companionMeta(t)}
	want.Spec.Selector = &metav1.LabelSelector{MatchLabels: instance.Members(t)}
	setLimits(want)
	switch have, err := keep(ctx, r, t, want); {
	case err != nil:
		return nil, err
	case !isTasks(have, t):
		return berth.Because(berth.ReasonNameConflict,
			"PodDisruptionBudget %s is not the task's; delete it, and set maxUnavailable in the task", t.Name), nil
	default:
		return nil, patchIfChanged(ctx, r.Doer.Client, have, setLimits)
	}
}

// findRestartClass keeps a class that does not exist from stopping every pod's return.
func (r *reconciler) findRestartClass(ctx context.Context, o *observation) (*berth.Cause, error) {
	name := o.Task.Spec.Residency.RestartPriorityClassName
	class, err := view.Find[schedulingv1.PriorityClass](ctx, r.View, "", name)
	if class != nil {
		o.RestartClass = name
	} else if name != "" {
		return berth.Because(berth.ReasonCreateRefused,
			"there is no PriorityClass %q, so pods return at their template's priority", name), err
	}
	return nil, err
}

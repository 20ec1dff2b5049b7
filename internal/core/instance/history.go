package instance

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
)

const defaultHistory = 10

// ChangeCause is the annotation in which people say why they changed a template, as for kubectl rollout history.
const ChangeCause = "kubernetes.io/change-cause"

// NewestFirst orders stored revisions.
func NewestFirst(a, b *appsv1.ControllerRevision) int {
	return cmp.Or(cmp.Compare(b.Revision, a.Revision), cmp.Compare(a.Name, b.Name))
}

// KeepHistory keeps the revisions that are in use, and the newest of the others.
func KeepHistory(
	t *berth.StatefulTask, status *berth.StatefulTaskStatus, pods []*corev1.Pod, stored []*appsv1.ControllerRevision,
) (actions []plan.Action) {
	own := slices.DeleteFunc(slices.Clone(stored), func(r *appsv1.ControllerRevision) bool {
		return !metav1.IsControlledBy(r, t)
	})
	slices.SortFunc(own, NewestFirst)
	inUse, room := RevisionsInUse(status, pods), ptr.Deref(t.Spec.RevisionHistoryLimit, defaultHistory)
	for i, r := range own {
		switch name := r.Labels[berth.LabelRevision]; {
		case name == status.Revision && i > 0:
			// The spec has gone back to it, so it is the newest again.
			renumber := func(r *appsv1.ControllerRevision) { r.Revision = max(t.Generation, own[0].Revision+1) }
			actions = append(actions, plan.Edit("renumber", r, renumber))
		case inUse[name]:
		case room > 0:
			room--
		default:
			actions = append(actions, plan.DeleteUnchanged{Object: r})
		}
	}
	return actions
}

// WriteInto makes a revision a spec's again. It neither adds a volume nor takes one out, since a revision
// does not know a volume's size or pool, and a volume that has come since may hold data.
func (rev *Revision) WriteInto(spec *berth.StatefulTaskSpec) error {
	for _, m := range rev.Mounts {
		i := slices.IndexFunc(spec.Volumes, func(v berth.TaskVolume) bool { return v.Name == m.Name })
		if i < 0 {
			return fmt.Errorf("that template needs the volume %q; write it into spec.volumes again first", m.Name)
		}
		spec.Volumes[i].MountPath = berth.AbsolutePath(m.Path)
	}
	spec.Template = *rev.Template.DeepCopy()
	return nil
}

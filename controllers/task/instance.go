package task

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

// issue is a reason with its message.
type issue struct{ reason, message string }

// instance is one index of a task, with the status that is being decided for it.
type instance struct {
	berth.InstanceStatus
	before berth.InstanceStatus
	wanted bool
	// pod is that of the present incarnation. Elders are of earlier ones, or of an earlier task.
	pod    *corev1.Pod
	elders []*corev1.Pod
	// live holds its claims by volume name; spent are superseded; outrun are about to be.
	live          map[string]cluster.Volume
	spent, outrun []cluster.Volume

	loss      *issue
	ready     bool
	available bool
	// settled says that this plan has nothing more to do for it.
	settled bool
	// blocked is what keeps it from its spec while it runs on; unadmitted, that this is disk space.
	blocked    *issue
	unadmitted bool
	actions    []action
}

func (in *instance) do(a ...action) { in.actions = append(in.actions, a...) }

func (in *instance) is(state berth.InstanceState, reason, message string) {
	in.State, in.Reason, in.Message = state, reason, message
}

func (in *instance) id(task string) claims.Instance {
	return claims.Instance{Task: task, Index: in.Index, Incarnation: in.Incarnation}
}

// claims lists the live claims by volume name.
func (in *instance) claims() []cluster.Volume {
	out := make([]cluster.Volume, 0, len(in.live))
	for _, name := range slices.Sorted(maps.Keys(in.live)) {
		out = append(out, in.live[name])
	}
	return out
}

func (in *instance) has(test func(cluster.Volume) bool) bool {
	return slices.ContainsFunc(in.claims(), test)
}

func bound(v cluster.Volume) bool       { return v.Claim.Spec.VolumeName != "" }
func unbound(v cluster.Volume) bool     { return !bound(v) }
func terminating(v cluster.Volume) bool { return v.Claim.DeletionTimestamp != nil }
func restored(v cluster.Volume) bool    { return v.Claim.Annotations[berth.AnnotationRestoredFrom] != "" }

// unplaced claims have no volume and no promise of one, so deleting them loses nothing.
func unplaced(v cluster.Volume) bool { return unbound(v) && v.NodeName == "" && !restored(v) }

func ownable(o metav1.Object, task string) bool {
	owner := metav1.GetControllerOf(o)
	return owner == nil || (owner.Kind == "StatefulTask" && owner.Name == task)
}

// gather sorts pods and claims into instances, by index.
func gather(w *world) []*instance {
	byIndex := map[int32]*instance{}
	at := func(index int32) *instance {
		if byIndex[index] == nil {
			byIndex[index] = &instance{InstanceStatus: berth.InstanceStatus{Index: index}, live: map[string]cluster.Volume{}}
		}
		return byIndex[index]
	}
	for index := range ptr.Deref(w.task.Spec.Replicas, 1) {
		at(index).wanted = true
	}
	for _, status := range w.task.Status.Instances {
		in := at(status.Index)
		in.before, in.InstanceStatus = status, *status.DeepCopy()
	}
	// Newest first, so that the first claim seen for a volume is the live one.
	for _, v := range slices.SortedFunc(slices.Values(w.volumes), func(a, b cluster.Volume) int {
		return cmp.Or(cmp.Compare(claims.Ref(b.Claim).Incarnation, claims.Ref(a.Claim).Incarnation), cmp.Compare(a.Claim.Name, b.Claim.Name))
	}) {
		at(claims.Ref(v.Claim).Index).addClaim(v)
	}
	for _, pod := range w.pods {
		id, _ := claims.InstanceOf(pod.Labels)
		in := at(id.Index)
		if owner := metav1.GetControllerOf(pod); id.Incarnation == in.Incarnation && (owner == nil || owner.UID == w.task.UID) {
			in.pod = pod
		} else {
			in.elders = append(in.elders, pod)
		}
	}
	return slices.SortedFunc(maps.Values(byIndex), func(a, b *instance) int { return cmp.Compare(a.Index, b.Index) })
}

func (in *instance) addClaim(v cluster.Volume) {
	ref := claims.Ref(v.Claim)
	successor, _ := claims.Number(v.Claim.Annotations[berth.AnnotationSupersededBy])
	if in.State.Finished() {
		// What was restored after the end is not the finished run's to delete.
		if ref.Incarnation > in.Incarnation {
			return
		}
	} else if latest := max(ref.Incarnation, successor); latest > in.Incarnation {
		in.Incarnation, in.ReplacesIP, in.IP, in.Retry, in.Proven = latest, cmp.Or(in.IP, in.ReplacesIP), "", nil, false
		in.Replacing = successor > ref.Incarnation
	}
	if _, taken := in.live[ref.Volume]; claims.Superseded(v.Claim) {
		in.spent = append(in.spent, v)
	} else if taken {
		in.outrun = append(in.outrun, v)
	} else {
		in.live[ref.Volume] = v
	}
	if ref.Incarnation == in.Incarnation {
		in.Replacing = in.Replacing && unbound(v)
		in.ReplacesIP = cmp.Or(in.ReplacesIP, v.Claim.Annotations[berth.AnnotationReplacesIP])
	}
}

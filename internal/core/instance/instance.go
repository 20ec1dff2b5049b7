package instance

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/plan"
)

// instance is one index of a task, with the status that is being decided for it.
type instance struct {
	berth.InstanceStatus
	before berth.InstanceStatus
	// asked says that the index is among the spec's. wanted says that the instance stays for now, which is the
	// same unless a hook holds it back, or has already removed it from its cluster.
	asked, wanted bool
	// halted says that the spec stops or suspends it.
	halted bool
	// hook is the pod that runs its hook, or has.
	hook *corev1.Pod
	// pod is that of the present incarnation. earlierPods are of earlier ones, or of an earlier task.
	pod         *corev1.Pod
	earlierPods []*corev1.Pod
	// live holds its claims by volume name.
	live map[string]cluster.Volume
	// used lists the live claims whose volume is still in the spec. The rest are retained.
	used []cluster.Volume
	// superseded claims have been replaced. displaced ones are about to be, by a restored claim.
	superseded, displaced []cluster.Volume

	loss *diagnosis.Loss
	// renamed is set if the spec would put an empty volume where the instance has data.
	renamed   *berth.Cause
	ready     bool
	available bool
	// settled says that this plan has nothing more to do for it.
	settled bool
	// blocked is what keeps it from its spec while it runs on; unadmitted, that this is disk space.
	blocked    *berth.Cause
	unadmitted bool
	actions    []plan.Action
}

func (in *instance) do(a ...plan.Action) { in.actions = append(in.actions, a...) }

// annotate removes an annotation that is given as empty.
func (in *instance) annotate(o plan.Object, key, value string) {
	in.do(plan.Annotate{Object: o, Values: map[string]string{key: value}})
}

func (in *instance) set(state berth.InstanceState, reason, message string) {
	in.State, in.Reason, in.Message = state, reason, message
}

func (in *instance) waits(why *berth.Cause) {
	in.set(berth.InstanceWaiting, why.Reason, why.Message)
}

func (in *instance) waitsFor(pod *corev1.Pod) {
	in.set(berth.InstanceStopping, berth.ReasonStopping, "waiting for pod "+pod.Name+" to stop")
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
	for _, v := range in.live {
		if test(v) {
			return true
		}
	}
	return false
}

// firstCause is the first that one of the volumes in use gives, or nil.
func (in *instance) firstCause(of func(cluster.Volume) *berth.Cause) *berth.Cause {
	for _, v := range in.used {
		if why := of(v); why != nil {
			return why
		}
	}
	return nil
}

// gather sorts pods and claims into instances, by index.
func gather(w *World) []*instance {
	byIndex := map[int32]*instance{}
	at := func(index int32) *instance {
		if byIndex[index] == nil {
			byIndex[index] = &instance{live: map[string]cluster.Volume{}}
			byIndex[index].Index = index
		}
		return byIndex[index]
	}
	for _, index := range w.Task.Spec.Indexes() {
		in := at(index)
		in.asked, in.wanted = true, true
	}
	for _, pod := range w.Hooks {
		id, _ := claims.InstanceOf(pod.Labels)
		at(id.Index).hook = pod
	}
	for _, status := range w.Task.Status.Instances {
		in := at(status.Index)
		in.before, in.InstanceStatus = status, *status.DeepCopy()
	}
	// The first claim seen for a volume is the live one.
	for _, v := range slices.SortedFunc(slices.Values(withoutEmptyCopies(w.Volumes)), newestFirst) {
		at(claims.Ref(v.Claim).Index).addClaim(v)
	}
	for _, pod := range w.Pods {
		id, _ := claims.InstanceOf(pod.Labels)
		in, owner := at(id.Index), metav1.GetControllerOf(pod)
		if id.Incarnation == in.Incarnation && (owner == nil || owner.UID == w.Task.UID) {
			in.pod = pod
		} else {
			in.earlierPods = append(in.earlierPods, pod)
		}
	}
	return slices.SortedFunc(maps.Values(byIndex), func(a, b *instance) int { return cmp.Compare(a.Index, b.Index) })
}

// withoutEmptyCopies leaves out a claim from a backup that has no volume, where the instance has moved
// on and has a volume of that name. The copy must not pass for its successor.
func withoutEmptyCopies(volumes []cluster.Volume) []cluster.Volume {
	place := func(v cluster.Volume) string { return v.Claim.Labels[berth.LabelIndex] + "." + nameOf(v) }
	emptyCopy := func(v cluster.Volume) bool { return v.PV == nil && claims.FromBackup(v.Claim) }
	if !slices.ContainsFunc(volumes, emptyCopy) {
		return volumes
	}
	hasData := map[string]bool{}
	for _, v := range volumes {
		if v.PV != nil && !claims.Superseded(v.Claim) && !restored(v) {
			hasData[place(v)] = true
		}
	}
	return only(volumes, func(v cluster.Volume) bool { return !emptyCopy(v) || !hasData[place(v)] })
}

func newestFirst(a, b cluster.Volume) int {
	incarnation := func(v cluster.Volume) int32 {
		n, _ := claims.Number(v.Claim.Labels[berth.LabelIncarnation])
		return n
	}
	return cmp.Or(cmp.Compare(incarnation(b), incarnation(a)), cmp.Compare(a.Claim.Name, b.Claim.Name))
}

func (in *instance) addClaim(v cluster.Volume) {
	ref := claims.Ref(v.Claim)
	successor, _ := claims.Number(v.Claim.Annotations[berth.AnnotationSupersededBy])
	switch latest := max(ref.Incarnation, successor); {
	case in.State.Finished() && ref.Incarnation > in.Incarnation:
		// What was restored after the end is not the finished run's.
		return
	case !in.State.Finished() && latest > in.Incarnation:
		in.reincarnate(latest)
		in.Replacing = successor > ref.Incarnation
	}
	switch _, taken := in.live[ref.Volume]; {
	case claims.Superseded(v.Claim):
		in.superseded = append(in.superseded, v)
	case taken:
		in.displaced = append(in.displaced, v)
	default:
		in.live[ref.Volume] = v
	}
	if ref.Incarnation == in.Incarnation {
		in.Replacing = in.Replacing && unbound(v)
		in.ReplacesIP = cmp.Or(in.ReplacesIP, v.Claim.Annotations[berth.AnnotationReplacesIP])
	}
}

// reincarnate forgets what was true only of the incarnation before.
func (in *instance) reincarnate(incarnation int32) {
	in.Incarnation = incarnation
	in.ReplacesIP, in.IP = cmp.Or(in.IP, in.ReplacesIP), ""
	in.Retry, in.Exits, in.before.Loss = nil, nil, nil
	in.Proven = false
}

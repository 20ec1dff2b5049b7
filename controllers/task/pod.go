package task

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/placement"
)

func ownedBy(t *berth.StatefulTask) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(t, berth.GroupVersion.WithKind("StatefulTask"))}
}

func members(t *berth.StatefulTask) map[string]string {
	return map[string]string{berth.LabelTask: t.Name, berth.LabelMember: "true"}
}

func (d *decider) newClaim(in *instance, v berth.TaskVolume) *corev1.PersistentVolumeClaim {
	c := claims.New(d.task.Namespace, in.id(d.task.Name), v)
	if in.ReplacesIP != "" {
		c.Annotations[berth.AnnotationReplacesIP] = in.ReplacesIP
	}
	return c
}

// newPod builds an instance's pod. With nodes given, it may go only to those.
func (d *decider) newPod(in *instance, rev *revision, nodes []*placement.Node) *corev1.Pod {
	id := in.id(d.task.Name)
	claimNames, fresh := map[string]string{}, []string{}
	sizes := map[string]string{}
	for _, m := range rev.Mounts {
		held, exists := in.live[m.Name]
		if !exists {
			held.Claim = d.newClaim(in, *d.volumeSpec(m.Name))
		}
		if claimNames[m.Name] = held.Claim.Name; unbound(held) {
			fresh = append(fresh, held.Claim.Name)
		}
		sizes[berth.AnnotationBytesPrefix+m.Name] = strconv.FormatInt(cmp.Or(granted(held), requested(held)), 10)
	}
	pod := rev.pod(d.task, id, claimNames, in.ReplacesIP)
	maps.Copy(pod.Annotations, sizes)
	if delete(pod.Annotations, berth.AnnotationFreshClaims); len(fresh) > 0 {
		pod.Annotations[berth.AnnotationFreshClaims] = strings.Join(fresh, ",")
	}
	if class := d.restartClass; class != "" && len(fresh) < len(rev.Mounts) {
		pod.Spec.PriorityClassName, pod.Spec.Priority, pod.Spec.PreemptionPolicy = class, nil, nil
	}
	if nodes != nil && in.Node == "" {
		d.confine(pod, nodes)
	}
	return pod
}

func (rev *revision) pod(t *berth.StatefulTask, id claims.Instance, claimNames map[string]string, replacesIP string) *corev1.Pod {
	template := rev.Template.DeepCopy()
	pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: t.Namespace, Name: id.PodName(), OwnerReferences: ownedBy(t), Finalizers: template.Finalizers,
		Labels: map[string]string{}, Annotations: map[string]string{},
	}}
	for _, labels := range []map[string]string{template.Labels, id.Labels(), members(t), {berth.LabelRevision: rev.name}} {
		maps.Copy(pod.Labels, labels)
	}
	maps.Copy(pod.Annotations, template.Annotations)
	if t.RunsToCompletion() {
		pod.Finalizers = append(pod.Finalizers, berth.FinalizerOutcome)
	}
	pod.Spec.Hostname, pod.Spec.Subdomain = id.Hostname(), cmp.Or(pod.Spec.Subdomain, t.Name)
	env := []corev1.EnvVar{
		{Name: "BERTH_INDEX", Value: strconv.Itoa(int(id.Index))},
		{Name: "BERTH_INCARNATION", Value: strconv.Itoa(int(id.Incarnation))},
		{Name: "BERTH_REPLACES_IP", Value: replacesIP},
	}
	for _, m := range rev.Mounts {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: m.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimNames[m.Name]},
		}})
		// Through an annotation, since a Mount disk's size is known only after the pod is made.
		env = append(env, corev1.EnvVar{
			Name:      "BERTH_VOLUME_" + strings.ToUpper(strings.ReplaceAll(m.Name, "-", "_")) + "_BYTES",
			ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: fmt.Sprintf("metadata.annotations['%s%s']", berth.AnnotationBytesPrefix, m.Name)}},
		})
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			rev.equip(&containers[i], env)
		}
	}
	return pod
}

// equip puts Berth's variables first, so that the container's own can refer to them.
func (rev *revision) equip(c *corev1.Container, env []corev1.EnvVar) {
	c.Env = slices.Concat(env, c.Env)
	for _, m := range rev.Mounts {
		if m.Path != "" && !slices.ContainsFunc(c.VolumeMounts, func(own corev1.VolumeMount) bool { return own.Name == m.Name }) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: m.Name, MountPath: m.Path})
		}
	}
}

// confine keeps a pod to some nodes by whichever list is shorter. Leaving nodes out lets in one that
// joins later, which spread cannot allow.
func (d *decider) confine(pod *corev1.Pod, nodes []*placement.Node) {
	var in, out []string
	for _, m := range d.fleet {
		if len(nodes) > 0 && nodes[0].Name == m.Node.Name {
			in, nodes = append(in, m.Ledger.Spec.Hostname), nodes[1:]
		} else if m.Ledger.Spec.Hostname != "" {
			out = append(out, m.Ledger.Spec.Hostname)
		}
	}
	need := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: in}
	if len(out) < len(in) && len(d.spec.Spread) == 0 {
		// A ledger that outlived its node can have the hostname of a living one.
		need.Operator, need.Values = corev1.NodeSelectorOpNotIn, slices.DeleteFunc(out, func(name string) bool { return slices.Contains(in, name) })
	}
	if len(need.Values) == 0 {
		return
	}
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	affinity := cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}})
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, need)
	}
	pod.Spec.Affinity.NodeAffinity, affinity.RequiredDuringSchedulingIgnoredDuringExecution = affinity, required
}

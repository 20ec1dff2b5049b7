package instance

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

func runOf(r *berth.RetirementStatus) string { return fmt.Sprintf("%d.%d", r.Generation, r.Failures) }

func sumOf(hook *corev1.Container) string {
	data, _ := hook.Marshal() // A container that was decoded can be encoded.
	return checksum(data)
}

// hookPod has the template's identity and none of its labels, so that no Service sends it traffic. It is not
// tied to the instance's node, which may be lost.
func (d *decider) hookPod(in *instance, rev *Revision) *corev1.Pod {
	from, hook, id := rev.Template.Spec.DeepCopy(), d.spec.Hooks.BeforeRetire.DeepCopy(), in.id(d.Task.Name)
	hook.Env = slices.Concat(d.hookEnvironment(in), hook.Env)
	hook.TerminationMessagePolicy = cmp.Or(hook.TerminationMessagePolicy, corev1.TerminationMessageFallbackToLogsOnError)
	unused := func(v corev1.Volume) bool {
		return !slices.ContainsFunc(hook.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name })
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: d.Task.Namespace, Name: id.HookName(), OwnerReferences: OwnedBy(d.Task), Labels: id.Labels(),
			Annotations: map[string]string{
				berth.AnnotationHookRun: runOf(in.Retirement), berth.AnnotationHookSum: sumOf(d.spec.Hooks.BeforeRetire),
			},
		},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{*hook}, RestartPolicy: corev1.RestartPolicyNever,
			Volumes:            slices.DeleteFunc(from.Volumes, unused),
			ServiceAccountName: from.ServiceAccountName, AutomountServiceAccountToken: from.AutomountServiceAccountToken,
			ImagePullSecrets: from.ImagePullSecrets, SecurityContext: from.SecurityContext,
			RuntimeClassName: from.RuntimeClassName, PriorityClassName: from.PriorityClassName,
			NodeSelector: from.NodeSelector, Tolerations: from.Tolerations,
			DNSPolicy: from.DNSPolicy, DNSConfig: from.DNSConfig, HostAliases: from.HostAliases,
		},
	}
	if from.Affinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: from.Affinity.NodeAffinity}
	}
	pod.Labels[berth.LabelHook] = berth.HookBeforeRetire
	return pod
}

func (d *decider) hookEnvironment(in *instance) []corev1.EnvVar {
	var remaining []string
	for _, other := range d.instances {
		if other.asked && other != in {
			remaining = append(remaining, claims.Instance{Task: d.Task.Name, Index: other.Index}.Hostname())
		}
	}
	return []corev1.EnvVar{
		{Name: "BERTH_INDEX", Value: strconv.Itoa(int(in.Index))},
		{Name: "BERTH_INCARNATION", Value: strconv.Itoa(int(in.Incarnation))},
		{Name: "BERTH_HOSTNAME", Value: in.id(d.Task.Name).Hostname()},
		{Name: "BERTH_IP", Value: in.IP},
		{Name: "BERTH_REACHABLE", Value: strconv.FormatBool(in.ready && !in.halted)},
		{Name: "BERTH_REMAINING", Value: strings.Join(remaining, " ")},
	}
}

// strayMount names a volume that the hook mounts and its pod cannot have.
func strayMount(spec *berth.StatefulTaskSpec) string {
	if spec.Hooks.BeforeRetire == nil {
		return ""
	}
	for _, m := range spec.Hooks.BeforeRetire.VolumeMounts {
		if !slices.ContainsFunc(spec.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name }) {
			return m.Name
		}
	}
	return ""
}

package instance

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
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
)

// OwnedBy makes a task an object's controller.
func OwnedBy(t *berth.StatefulTask) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(t, berth.GroupVersion.WithKind("StatefulTask"))}
}

// Ownable reports whether an object has no controller, or a task of that name.
func Ownable(o metav1.Object, task string) bool {
	owner := metav1.GetControllerOf(o)
	return owner == nil || (owner.Kind == "StatefulTask" && owner.Name == task)
}

// Members are the labels of the pods that are in a task's DNS and disruption budget.
func Members(t *berth.StatefulTask) map[string]string {
	return map[string]string{berth.LabelTask: t.Name, berth.LabelMember: "true"}
}

func (d *decider) newClaim(in *instance, rev *Revision, v berth.TaskVolume) *corev1.PersistentVolumeClaim {
	c := claims.New(d.Task.Namespace, in.id(d.Task.Name), d.withoutSpentSeed(in, v))
	c.Labels[berth.LabelTaskUID] = string(d.Task.UID)
	if paths := rev.pathsOf(v.Name); len(paths) > 0 {
		c.Annotations[berth.AnnotationMountPaths] = strings.Join(paths, "\n")
	}
	if in.ReplacesIP != "" {
		c.Annotations[berth.AnnotationReplacesIP] = in.ReplacesIP
	}
	return c
}

// newPod builds an instance's pod. With nodes given, those are the ones that have room for it.
func (d *decider) newPod(in *instance, rev *Revision, nodes []*placement.Node) *corev1.Pod {
	claimNames, sizes := map[string]string{}, map[string]string{}
	var fresh []string
	for _, m := range rev.Mounts {
		v, exists := in.live[m.Name]
		if !exists {
			v.Claim = d.newClaim(in, rev, *d.volumeSpec(m.Name))
		}
		claimNames[m.Name] = v.Claim.Name
		sizes[berth.AnnotationBytesPrefix+m.Name] = strconv.FormatInt(cmp.Or(granted(v), requested(v)), 10)
		if unbound(v) {
			fresh = append(fresh, v.Claim.Name)
		}
	}
	pod := rev.pod(d.Task, in.id(d.Task.Name), claimNames, in.ReplacesIP)
	maps.Copy(pod.Annotations, sizes)
	delete(pod.Annotations, berth.AnnotationFreshClaims)
	if len(fresh) > 0 {
		pod.Annotations[berth.AnnotationFreshClaims] = strings.Join(fresh, ",")
	}
	if returning := len(fresh) < len(rev.Mounts); returning && d.RestartClass != "" {
		pod.Spec.PriorityClassName, pod.Spec.Priority, pod.Spec.PreemptionPolicy = d.RestartClass, nil, nil
	}
	if nodes != nil && in.Node == "" {
		d.confine(pod, nodes, d.fitFor(in, rev))
	}
	return pod
}

// TrialPod is the pod of a task's first instance, for a dry run.
func (rev *Revision) TrialPod(t *berth.StatefulTask) *corev1.Pod {
	id, claimNames := claims.Instance{Task: t.Name}, map[string]string{}
	for _, m := range rev.Mounts {
		claimNames[m.Name] = id.ClaimName(m.Name)
	}
	return rev.pod(t, id, claimNames, "")
}

func (rev *Revision) pod(
	t *berth.StatefulTask, id claims.Instance, claimNames map[string]string, replacesIP string,
) *corev1.Pod {
	template := rev.Template.DeepCopy()
	pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: t.Namespace, Name: id.PodName(), OwnerReferences: OwnedBy(t), Finalizers: template.Finalizers,
		Labels: map[string]string{}, Annotations: map[string]string{},
	}}
	maps.Copy(pod.Annotations, template.Annotations)
	maps.Copy(pod.Labels, template.Labels)
	maps.Copy(pod.Labels, id.Labels())
	maps.Copy(pod.Labels, Members(t))
	pod.Labels[berth.LabelRevision] = rev.Name
	if t.RunsToCompletion() {
		pod.Finalizers = append(pod.Finalizers, berth.FinalizerOutcome)
	}
	pod.Spec.Hostname, pod.Spec.Subdomain = id.Hostname(), cmp.Or(pod.Spec.Subdomain, t.Name)

	// Kubernetes' default rewrites every mode in a volume at each start, which databases refuse.
	// Admission may add the fsGroup, so this is set even without one.
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	security.FSGroupChangePolicy = cmp.Or(security.FSGroupChangePolicy, new(corev1.FSGroupChangeOnRootMismatch))
	pod.Spec.SecurityContext = security

	for _, m := range rev.Mounts {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: m.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claimNames[m.Name]},
		}})
	}
	env := rev.environment(id, replacesIP)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			rev.equip(&containers[i], env, t.RunsToCompletion())
		}
	}
	return pod
}

func (rev *Revision) environment(id claims.Instance, replacesIP string) []corev1.EnvVar {
	env := []corev1.EnvVar{
		{Name: "BERTH_INDEX", Value: strconv.Itoa(int(id.Index))},
		{Name: "BERTH_INCARNATION", Value: strconv.Itoa(int(id.Incarnation))},
		{Name: "BERTH_REPLACES_IP", Value: replacesIP},
	}
	for _, m := range rev.Mounts {
		// Through an annotation, since a Mount disk's size is known only after the pod is made.
		field := fmt.Sprintf("metadata.annotations['%s%s']", berth.AnnotationBytesPrefix, m.Name)
		env = append(env, corev1.EnvVar{
			Name:      "BERTH_VOLUME_" + strings.ToUpper(strings.ReplaceAll(m.Name, "-", "_")) + "_BYTES",
			ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}},
		})
	}
	return env
}

// equip puts Berth's variables first, so that the container's own can refer to them.
func (rev *Revision) equip(c *corev1.Container, env []corev1.EnvVar, runsToCompletion bool) {
	c.Env = slices.Concat(env, c.Env)
	for _, m := range rev.Mounts {
		mountsIt := func(own corev1.VolumeMount) bool { return own.Name == m.Name }
		if m.Path != "" && !slices.ContainsFunc(c.VolumeMounts, mountsIt) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: m.Name, MountPath: m.Path})
		}
	}
	if runsToCompletion {
		// The kubelet then puts the end of a failed container's log in the pod's status, so that Berth
		// needs no right to read logs.
		c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, corev1.TerminationMessageFallbackToLogsOnError)
	}
}

// confine keeps a pod to the nodes with room, by whichever list is shorter. Leaving nodes out lets in
// one that joins later, which spread cannot allow.
func (d *decider) confine(pod *corev1.Pod, withRoom []*placement.Node, f *fit) {
	// The scheduler weighs a pod's own spread only among the nodes that its affinity allows. Such a pod
	// finds room as any other workload's does.
	ownSpread := slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
	if ownSpread && len(d.spec.Spread) == 0 {
		return
	}
	var allowed, barred []string
	for _, m := range d.Fleet {
		fits := len(withRoom) > 0 && withRoom[0].Name == m.Node.Name
		if fits {
			withRoom = withRoom[1:]
		}
		switch hostname := m.Ledger.Spec.Hostname; {
		case hostname == "":
		case fits, ownSpread && m.Object != nil && f.want.spreads(m.Object):
			allowed = append(allowed, hostname)
		default:
			barred = append(barred, hostname)
		}
	}
	if len(barred) >= len(allowed) || len(d.spec.Spread) > 0 {
		cluster.RequireHostnames(&pod.Spec, corev1.NodeSelectorOpIn, allowed)
		return
	}
	// A ledger that outlived its node can have the hostname of a living one.
	barred = slices.DeleteFunc(barred, func(hostname string) bool { return slices.Contains(allowed, hostname) })
	cluster.RequireHostnames(&pod.Spec, corev1.NodeSelectorOpNotIn, barred)
}

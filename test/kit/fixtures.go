package kit

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
)

// Image is what fixtures run unless told otherwise. MissingImage never starts.
const (
	Image        = "busybox:1.37"
	MissingImage = "localhost/missing:1"
)

// Spec is short for what a test changes.
type Spec = berth.StatefulTaskSpec

// Task builds a StatefulTask.
type Task struct {
	*berth.StatefulTask
	kit *Kit
}

// PodSpec is a pod that idles, and stops at once.
func PodSpec() corev1.PodSpec {
	return corev1.PodSpec{
		TerminationGracePeriodSeconds: ptr.To[int64](1),
		AutomountServiceAccountToken:  ptr.To(false),
		Containers: []corev1.Container{
			{
				Name:            "main",
				Image:           Image,
				ImagePullPolicy: corev1.PullNever,
				Command:         []string{"sh", "-c", "trap exit TERM; sleep 9999 & wait"},
			},
		},
	}
}

// Task starts a task that idles, and has no volume yet.
func (k *Kit) Task(name string) *Task {
	return &Task{
		&berth.StatefulTask{ObjectMeta: k.Meta(name), Spec: Spec{Template: corev1.PodTemplateSpec{Spec: PodSpec()}}},
		k,
	}
}

// With changes the spec.
func (t *Task) With(change func(*Spec)) *Task {
	change(&t.Spec)
	return t
}

// Volume adds one from the kit's pool, mounted at /<name>.
func (t *Task) Volume(name, size string, types ...berth.DiskType) *Task {
	t.Spec.Volumes = append(
		t.Spec.Volumes,
		berth.TaskVolume{
			Name:      name,
			Pool:      t.kit.Pool,
			Size:      resource.MustParse(size),
			Types:     types,
			MountPath: berth.AbsolutePath("/" + name),
		},
	)
	return t
}

func (t *Task) last() *berth.TaskVolume { return &t.Spec.Volumes[len(t.Spec.Volumes)-1] }

// At ties the last volume to disks whose path matches.
func (t *Task) At(path string) *Task {
	t.last().DiskPath = &berth.DiskPathFilter{MatchRegex: path}
	return t
}

// Revocable makes the last volume so.
func (t *Task) Revocable() *Task {
	t.last().Revocable = true
	return t
}

// Replicas sets them.
func (t *Task) Replicas(n int32) *Task { return t.With(func(s *Spec) { s.Replicas = &n }) }

// On ties the task to nodes, by hostname label.
func (t *Task) On(hostnames ...string) *Task {
	t.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{onHosts(hostnames...)},
		},
	}}
	return t
}

// Preferring starts the task on a node, and lets it go elsewhere.
func (t *Task) Preferring(hostname string) *Task {
	t.Spec.Template.Spec.Affinity = Prefer(hostname)
	return t
}

// Prefer is a strong preference for one node.
func Prefer(hostname string) *corev1.Affinity {
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
			{Weight: 100, Preference: onHosts(hostname)},
		},
	}}
}

func onHosts(hostnames ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{
		MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: hostnames},
		},
	}
}

// Image sets the container's image.
func (t *Task) Image(image string) *Task { return t.With(SetImage(image)) }

// CPU sets the container's request.
func (t *Task) CPU(amount string) *Task { return t.With(SetCPU(amount)) }

// Once makes the task run a script to completion, with no second try.
func (t *Task) Once(script string) *Task {
	pod := &t.Spec.Template.Spec
	pod.RestartPolicy, pod.Containers[0].Command, t.Spec.BackoffLimit = corev1.RestartPolicyNever, []string{
		"sh",
		"-ec",
		script,
	}, ptr.To[int32](
		0,
	)
	return t
}

// Create creates the task.
func (t *Task) Create() *Task {
	t.kit.Make(t.StatefulTask)
	return t
}

// Run creates the task and waits until it is ready.
func (t *Task) Run() *Task {
	t.Create().Await(berth.ReasonReady)
	return t
}

// SetImage changes the container's image.
func SetImage(image string) func(*Spec) {
	return func(s *Spec) { s.Template.Spec.Containers[0].Image = image }
}

// SetCPU changes the container's request.
func SetCPU(amount string) func(*Spec) {
	return func(s *Spec) {
		s.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
	}
}

// SetSize changes one volume's size.
func SetSize(volume int, size string) func(*Spec) {
	return func(s *Spec) { s.Volumes[volume].Size = resource.MustParse(size) }
}

// SetReplicas changes them.
func SetReplicas(n int32) func(*Spec) { return func(s *Spec) { s.Replicas = &n } }

// Touch changes the template in a way that does nothing but call for a restart.
func Touch(mark string) func(*Spec) {
	return func(s *Spec) { s.Template.Annotations = map[string]string{"mark": mark} }
}

// Span is a duration for a spec.
func Span(d time.Duration) *metav1.Duration { return &metav1.Duration{Duration: d} }

// Meta names an object in the kit's namespace.
func (k *Kit) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: k.Namespace, Name: name}
}

// NewClaim builds a claim on the kit's pool, with annotations given as keys and values in turn.
func (k *Kit) NewClaim(name, size string, annotations ...string) *corev1.PersistentVolumeClaim {
	c := &corev1.PersistentVolumeClaim{ObjectMeta: k.Meta(name), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: ptr.To(k.Pool),
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)},
		},
	}}
	for i := 0; i < len(annotations); i += 2 {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, annotations[i], annotations[i+1])
	}
	return c
}

// NewPod builds a bare pod that mounts each claim at /<claim>.
func (k *Kit) NewPod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: k.Meta(name), Spec: PodSpec()}
	for _, claim := range claims {
		volume, c := strings.ReplaceAll(claim, ".", "-"), &pod.Spec.Containers[0]
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: source})
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: "/" + claim})
	}
	return pod
}

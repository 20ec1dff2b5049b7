package instance

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
)

// Revision is the part of a spec that a pod must restart for. It holds the user's words only, so
// nothing that Berth adds to a pod, now or in a later version, counts as a change.
type Revision struct {
	Template corev1.PodTemplateSpec `json:"template"`
	Mounts   []Mount                `json:"mounts"`
	Name     string                 `json:"-"`
}

// Mount is one of a revision's volumes.
type Mount struct {
	Name string `json:"name"`
	Path string `json:"path,omitempty"`
}

// RevisionOf is a task's present revision, with no name yet.
func RevisionOf(t *berth.StatefulTask) *Revision {
	rev := &Revision{Template: t.Spec.Template}
	for _, v := range t.Spec.Volumes {
		rev.Mounts = append(rev.Mounts, Mount{v.Name, string(v.MountPath)})
	}
	slices.SortFunc(rev.Mounts, func(a, b Mount) int { return strings.Compare(a.Name, b.Name) })
	return rev
}

// Encode returns a revision as it is stored, and the name that follows from that.
func (rev *Revision) Encode() (data []byte, name string, err error) {
	if data, err = json.Marshal(rev); err != nil {
		return nil, "", err
	}
	// Through a map, to sort the keys. The API server does so in every patch of a ControllerRevision,
	// and refuses the patch if the bytes then differ, even one that only takes off an owner.
	var fields map[string]any
	if err := utiljson.Unmarshal(data, &fields); err != nil {
		return nil, "", err
	}
	data, err = json.Marshal(fields)
	return data, fmt.Sprintf("%.5x", sha256.Sum256(data)), err
}

// DecodeRevision reads a stored revision. Anyone in the namespace can write one, so its template is
// held to the limits of a task's.
func DecodeRevision(name string, data []byte) (*Revision, error) {
	var stored struct {
		Template json.RawMessage `json:"template"`
		Mounts   []Mount         `json:"mounts"`
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	var t berth.StatefulTask
	if err := t.UnmarshalJSON(fmt.Appendf(nil, `{"spec": {"template": %s}}`, stored.Template)); err != nil {
		return nil, err
	}
	if t.Unreadable != "" || len(stored.Mounts) > berth.MaxVolumesPerPod {
		return nil, fmt.Errorf("revision %s is beyond the limits of a spec", name)
	}
	return &Revision{Template: t.Spec.Template, Mounts: stored.Mounts, Name: name}, nil
}

// Same compares by meaning, so that another encoding in a later version restarts nothing.
func (rev *Revision) Same(other *Revision) bool {
	return slices.Equal(rev.Mounts, other.Mounts) && equality.Semantic.DeepEqual(rev.Template, other.Template)
}

// RevisionsInUse names the revisions that a task's pods run, or that its instances are to run.
func RevisionsInUse(status *berth.StatefulTaskStatus, pods []*corev1.Pod) map[string]bool {
	used := map[string]bool{status.Revision: true}
	for _, in := range status.Instances {
		if !in.State.Finished() {
			used[in.Revision] = true
		}
	}
	for _, pod := range pods {
		used[pod.Labels[berth.LabelRevision]] = true
	}
	return used
}

func (rev *Revision) mounts(volume string) bool {
	return slices.ContainsFunc(rev.Mounts, func(m Mount) bool { return m.Name == volume })
}

// pathsOf lists where any container sees a volume.
func (rev *Revision) pathsOf(volume string) (paths []string) {
	i := slices.IndexFunc(rev.Mounts, func(m Mount) bool { return m.Name == volume })
	if i < 0 {
		return nil
	}
	if own := rev.Mounts[i].Path; own != "" {
		paths = append(paths, path.Clean(own))
	}
	for _, c := range slices.Concat(rev.Template.Spec.InitContainers, rev.Template.Spec.Containers) {
		for _, mount := range c.VolumeMounts {
			if mount.Name == volume {
				paths = append(paths, path.Clean(mount.MountPath))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Ports are the template's named ports, for the task's Service. They go by number, since Kubernetes
// may leave a pod out of the DNS if it lacks a port's name, as one of an older template does.
func (rev *Revision) Ports() (ports []corev1.ServicePort) {
	ends := func(c corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") != corev1.ContainerRestartPolicyAlways
	}
	sidecars := slices.DeleteFunc(slices.Clone(rev.Template.Spec.InitContainers), ends)
	for _, c := range slices.Concat(rev.Template.Spec.Containers, sidecars) {
		for _, p := range c.Ports {
			port := corev1.ServicePort{
				Name: p.Name, Protocol: cmp.Or(p.Protocol, corev1.ProtocolTCP),
				Port: p.ContainerPort, TargetPort: intstr.FromInt32(p.ContainerPort),
			}
			// Containers may repeat a name or a number, and a Service may not.
			clashes := func(other corev1.ServicePort) bool {
				return other.Name == port.Name || (other.Port == port.Port && other.Protocol == port.Protocol)
			}
			if p.Name != "" && !slices.ContainsFunc(ports, clashes) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

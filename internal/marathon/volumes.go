package marathon

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/placement"
)

var diskTypes = map[string]berth.DiskType{"root": berth.DiskRoot, "path": berth.DiskPath, "mount": berth.DiskMount}

// volumeName makes a name that no other volume of the workload has.
func (w *workload) volumeName(from string) string {
	base := cmp.Or(dnsLabel(fmt.Sprintf("%.50s", dnsLabel(from))), "volume")
	name := base
	for n := 2; slices.ContainsFunc(w.spec.Volumes, func(v berth.TaskVolume) bool { return v.Name == name }) ||
		slices.ContainsFunc(w.pod().Volumes, func(v corev1.Volume) bool { return v.Name == name }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

// podVolume adds a volume for a path on the host, or with no path an empty one.
func (w *workload) podVolume(from, hostPath string) string {
	source := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	if hostPath != "" {
		source = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: hostPath}}
	}
	name := w.volumeName(from)
	w.pod().Volumes = append(w.pod().Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return name
}

// mount puts a relative path under the sandbox, as Mesos does.
func (w *workload) mount(c *corev1.Container, volume, at string, readOnly bool) {
	if !path.IsAbs(at) {
		at = path.Join(sandbox, at)
	}
	if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == at }) {
		w.invalid("two volumes are mounted at %s", at)
	}
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: at, ReadOnly: readOnly})
}

// persistent adds a task volume. Its one type is always written, since Marathon never falls back to another.
func (w *workload) persistent(from string, p *persistent) string {
	v := berth.TaskVolume{Name: w.volumeName(from), Pool: w.options.Pool, Size: mebibytes(p.Size)}
	kind := cmp.Or(p.Type, "root")
	if p.ProfileName != "" {
		kind = cmp.Or(p.Type, "mount")
		v.DiskSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"profile": p.ProfileName}}
	}
	diskType, known := diskTypes[kind]
	v.Types = []berth.DiskType{diskType}
	switch {
	case !known:
		w.invalid("volume %q has type %q; write root, path or mount", from, kind)
	case p.Size < 1 || max(p.Size, ptr.Deref(p.MaxSize, 0)) > maxMebibytes:
		w.invalid("volume %q needs a size from 1 to %d MiB", from, int64(maxMebibytes))
	case p.MaxSize != nil && (diskType != berth.DiskMount || *p.MaxSize < p.Size):
		w.invalid("volume %q has a maxSize, which is for type mount and must be at least its size", from)
	case p.MaxSize != nil:
		v.MaxDiskSize = ptr.To(mebibytes(*p.MaxSize))
	}
	for _, constraint := range p.Constraints {
		w.diskConstraint(&v, constraint)
	}
	if w.spec.Volumes = append(w.spec.Volumes, v); len(w.spec.Volumes) == berth.MaxVolumesPerPod+1 {
		w.invalid("it has more than %d persistent volumes", berth.MaxVolumesPerPod)
	}
	return v.Name
}

func (w *workload) diskConstraint(v *berth.TaskVolume, constraint []word) {
	if len(constraint) != 3 || constraint[0] != "path" || (constraint[1] != "LIKE" && constraint[1] != "UNLIKE") {
		w.invalid(`volume constraint %q must be ["path", "LIKE" or "UNLIKE", an expression]`, constraint)
		return
	}
	expr, filter := string(constraint[2]), ptr.Deref(v.DiskPath, berth.DiskPathFilter{})
	_, err := placement.CompilePath(expr)
	if err == nil && constraint[1] == "UNLIKE" {
		expr = strings.TrimPrefix(filter.ExcludeRegex+"|"+expr, "|")
		_, err = placement.CompilePath(expr)
	}
	switch {
	case err != nil:
		w.note("volume constraint %q is not carried over: %s", constraint, err)
		return
	case strings.Contains(expr, "&&"):
		// RE2 takes Java's && inside a class for two plain characters.
		w.note("volume constraint %q is not carried over: RE2 has no &&", constraint)
		return
	case constraint[1] == "UNLIKE":
		filter.ExcludeRegex = expr
	case filter.MatchRegex == "":
		filter.MatchRegex = expr
	default:
		w.note("volume constraint %q is not carried over: a volume has one matchRegex", constraint)
	}
	v.DiskPath = &filter
}

package lifecycle

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/volumes"
)

// maxStaticBytes is more than any disk, and small enough that thousands of it add up without overflow.
const maxStaticBytes = 1 << 50

// StaticPath is the host path of a PersistentVolume that Berth did not make and that is tied to
// nodes. It is empty for any other.
func StaticPath(pv *corev1.PersistentVolume) string {
	if _, ours := volumes.Locate(pv); ours || pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return ""
	}
	switch {
	case pv.Spec.Local != nil:
		return path.Clean(pv.Spec.Local.Path)
	case pv.Spec.HostPath != nil:
		return path.Clean(pv.Spec.HostPath.Path)
	default:
		return ""
	}
}

// listStatic records what others have promised on the node's disks.
func (p *planner) listStatic() {
	if p.Node == nil {
		return
	}
	p.spec.StaticVolumes = nil
	for _, pv := range p.Static {
		disk := DiskUnder(StaticPath(pv), p.Ledger.Status.Disks)
		if disk == nil || volume.CheckNodeAffinity(pv, p.Node.Labels) != nil {
			continue
		}
		if p.imported(pv.Name) || pv.Annotations[berth.AnnotationImported] != "" {
			continue
		}
		static := berth.StaticVolume{Name: pv.Name, Disk: disk.ID, Bytes: maxStaticBytes}
		if size := pv.Spec.Capacity.Storage().DeepCopy(); size.CmpInt64(maxStaticBytes) < 0 {
			static.Bytes = size.Value()
		}
		p.spec.StaticVolumes = append(p.spec.StaticVolumes, static)
	}
	slices.SortFunc(p.spec.StaticVolumes, func(a, b berth.StaticVolume) int { return cmp.Compare(a.Name, b.Name) })
}

// DiskUnder finds the innermost disk that holds a path. What is in Berth's own folder is counted
// already, as a reservation or an orphan.
func DiskUnder(hostPath string, disks []berth.DiskStatus) (found *berth.DiskStatus) {
	within := func(dir string) bool { return strings.HasPrefix(hostPath+"/", dir+"/") }
	for i := range disks {
		d := &disks[i]
		if within(path.Join(d.Path, volumes.Folder)) {
			return nil
		}
		if d.ID == "" || !within(d.Path) {
			continue
		}
		// A disk that was swapped shares its path with the one that is there now.
		if found == nil || len(d.Path) > len(found.Path) || (d.Path == found.Path && found.State == berth.DiskMissing) {
			found = d
		}
	}
	return found
}

package instance

import (
	"slices"
	"strings"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

// noteRename finds a volume that has left the spec while a new one has taken its path. The pod would
// start on an empty directory, so the instance stays as it is until someone gives up the old volume.
func (d *decider) noteRename(in *instance) {
	next := d.Revisions[d.Current]
	if next == nil || len(in.used) == len(in.live) {
		return
	}
	for _, old := range in.claims() {
		if d.volumeSpec(nameOf(old)) != nil || unplaced(old) || terminating(old) {
			continue
		}
		for _, fresh := range d.missing(in, next) {
			for _, path := range next.pathsOf(fresh.Name) {
				if !slices.Contains(d.pathsInUse(in, old), path) {
					continue
				}
				in.Node = old.NodeName
				in.renamed = berth.Because(berth.ReasonUpdateHeld,
					"the empty volume %q would hide the data of %q at %s. Write the old name again; "+
						"or, to start empty, run kubectl berth replace %s %d --volume %s",
					fresh.Name, nameOf(old), path, d.Task.Name, in.Index, nameOf(old))
				return
			}
		}
	}
}

// pathsInUse is where the instance's last pod mounted a volume. For one that was scaled away, or is an
// earlier task's, only the claim remembers.
func (d *decider) pathsInUse(in *instance, v cluster.Volume) []string {
	if rev := d.Revisions[in.Revision]; rev != nil {
		return rev.pathsOf(nameOf(v))
	}
	return strings.Split(v.Claim.Annotations[berth.AnnotationMountPaths], "\n")
}

// syncMountPaths keeps that memory true. A volume that a pod has started without is out of use.
func (d *decider) syncMountPaths(in *instance, v cluster.Volume) {
	rev := d.Revisions[in.Revision]
	if rev == nil || terminating(v) {
		return
	}
	if paths := strings.Join(rev.pathsOf(nameOf(v)), "\n"); paths != v.Claim.Annotations[berth.AnnotationMountPaths] {
		in.annotate(v.Claim, berth.AnnotationMountPaths, paths)
	}
}

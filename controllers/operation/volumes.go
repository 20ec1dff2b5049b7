package operation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

// maxLookups is the number of volumes beyond which one list is quicker than a request for each.
const maxLookups = 50

// readPVs reads the PersistentVolumes that an operation may concern.
func readPVs(in *view.Reading, w *operation.World, op *berth.VolumeOperation) {
	if needsEveryPV(w, op) {
		for _, pv := range view.All[corev1.PersistentVolume](in) {
			w.AddPV(pv)
		}
		return
	}
	for _, name := range sets.List(namesOfPVs(in, w, op).Delete("")) {
		w.AddPV(view.One[corev1.PersistentVolume](in, "", name))
	}
}

// needsEveryPV reports whether one that matters could have any name.
func needsEveryPV(w *operation.World, op *berth.VolumeOperation) bool {
	if op.Spec.Import != nil {
		// Any provisioner's may have a part of the directory.
		return op.Status.StartTime == nil || op.Status.Import == nil
	}
	// A ledger that is being rebuilt lists a bound volume as an orphan until the cache has its PersistentVolume.
	orphan := func(v berth.VolumeSource) bool {
		m, err := w.Machine(string(v.Node))
		return err == nil && m.Reservation(v.ID) == nil && m.Report(v.ID).ID == v.ID
	}
	named := operation.Volumes(&op.Spec)
	return w.Has&plan.ReadLive != 0 && (len(named) > maxLookups || slices.ContainsFunc(named, orphan))
}

// namesOfPVs names those that the cache knows to point at an operation's volumes. For one that it has not seen
// yet, as from a backup, it adds the name that Berth gave, and that of the volume which the claim has now.
func namesOfPVs(in *view.Reading, w *operation.World, op *berth.VolumeOperation) sets.Set[string] {
	names, named := sets.New[string](), sets.New[berth.VolumeID]()
	if found := op.Status.Import; found != nil {
		names.Insert(found.PersistentVolume)
	}
	for _, v := range operation.Volumes(&op.Spec) {
		named.Insert(v.ID)
		owner := w.Owner(v)
		if owner.Name == "" || owner.Namespace == "" {
			continue
		}
		names.Insert(volumes.Name(owner.UID))
		if claim := view.One[corev1.PersistentVolumeClaim](in, owner.Namespace, owner.Name); claim != nil {
			names.Insert(claim.Spec.VolumeName)
		}
	}
	for _, node := range operation.Nodes(&op.Spec) {
		for _, pv := range in.VolumesOn(node) {
			if at, _ := volumes.Locate(pv); named.Has(at.ID) {
				names.Insert(pv.Name)
			}
		}
	}
	return names
}

package operation

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

// maxLookups is the number of volumes beyond which one list is quicker than a request for each.
const maxLookups = 50

// readPVs reads the PersistentVolumes that an operation may concern.
func (r *reconciler) readPVs(
	ctx context.Context, from client.Reader, w *operation.World, op *berth.VolumeOperation,
) error {
	if needsEveryPV(w, op) {
		all, err := view.List[corev1.PersistentVolume](ctx, from)
		for _, pv := range all {
			addPV(w, pv)
		}
		return err
	}
	names, err := r.namesOfPVs(ctx, from, w, op)
	if err != nil {
		return err
	}
	for _, name := range sets.List(names.Delete("")) {
		pv, err := view.Find[corev1.PersistentVolume](ctx, from, "", name)
		if err != nil {
			return err
		}
		if pv != nil {
			addPV(w, pv)
		}
	}
	return nil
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
func (r *reconciler) namesOfPVs(
	ctx context.Context, from client.Reader, w *operation.World, op *berth.VolumeOperation,
) (sets.Set[string], error) {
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
		claim, err := view.Find[corev1.PersistentVolumeClaim](ctx, from, owner.Namespace, owner.Name)
		if err != nil {
			return nil, err
		}
		if claim != nil {
			names.Insert(claim.Spec.VolumeName)
		}
	}
	for _, node := range operation.Nodes(&op.Spec) {
		cached, err := r.View.VolumesOn(ctx, node)
		if err != nil {
			return nil, err
		}
		for _, pv := range cached {
			if at, _ := volumes.Locate(pv); named.Has(at.ID) {
				names.Insert(pv.Name)
			}
		}
	}
	return names, nil
}

func addPV(w *operation.World, pv *corev1.PersistentVolume) {
	if at, ours := volumes.Locate(pv); ours {
		w.PVs[at.ID] = append(w.PVs[at.ID], pv)
	} else if lifecycle.StaticPath(pv) != "" {
		w.Static = append(w.Static, pv)
	} else if pv.Spec.HostPath != nil {
		w.Roaming = append(w.Roaming, pv)
	}
}

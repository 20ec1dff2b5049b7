package operation

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/volumes"
)

// restoredClaim makes an unclaimed volume's claim again. Its task, if it has one, has the last word.
func (w *World) restoredClaim(ref berth.ClaimRef, l Unclaimed, size int64) *corev1.PersistentVolumeClaim {
	if ref.Task != "" && l.WholeDisk {
		// What the task asked for is unknown, and it can only raise a request.
		size = bytesize.Mi
	}
	c := claims.New(ref.Namespace, instanceIn(ref),
		berth.TaskVolume{Name: ref.Volume, Pool: l.Pool, Size: volumes.Quantity(size)})
	if ref.Task == "" {
		c.Name, c.Labels = ref.Name, nil
		c.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	// Under another name it is another claim, which an operator must not take for the first by its labels.
	if ref.Task != "" || ref.Name == l.Claim.Name {
		claims.Revive(c, l.SavedClaim)
	}
	for _, class := range w.Pools[l.Pool].Others {
		if l.SavedClaim != nil && class.Name == l.SavedClaim.Class {
			c.Spec.StorageClassName = new(class.Name)
		}
	}
	if v := w.volumeOf(ref); v != nil {
		c.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{cmp.Or(v.AccessMode, corev1.ReadWriteOncePod)}
		if claims.CheckMetadata(v.ClaimMetadata) == nil {
			claims.AddMetadata(c, v.ClaimMetadata)
		}
	}
	c.Annotations[berth.AnnotationRestoredFrom] = string(l.ID)
	if l.Unfinished {
		c.Annotations[berth.AnnotationUnfinished] = "true"
	}
	return c
}

// volumeOf finds a claim's volume in its task's spec, or returns nil.
func (w *World) volumeOf(ref berth.ClaimRef) *berth.TaskVolume {
	if t := w.taskOf(ref); t != nil {
		if i := slices.IndexFunc(t.Spec.Volumes, func(v berth.TaskVolume) bool { return v.Name == ref.Volume }); i >= 0 {
			return &t.Spec.Volumes[i]
		}
	}
	return nil
}

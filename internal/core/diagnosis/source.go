package diagnosis

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/volumes"
)

// SourceIgnored says that Kubernetes has bound a claim with a data source to a volume that was made for another
// claim, or returns nil. It binds to any Available volume that fits, and no provisioner is asked.
func SourceIgnored(c *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) *berth.Cause {
	kind, name := claims.Source(c)
	switch {
	case kind == claims.NoSource, pv == nil, pv.Name == volumes.Name(c.UID):
		return nil
	case c.Spec.VolumeName != "" && !metav1.HasAnnotation(c.ObjectMeta, volume.AnnBoundByController):
		// The claim itself has named this volume, as one from a backup does.
		return nil
	case claims.FromBackup(c), c.Annotations[berth.AnnotationKeepVolume] == pv.Name:
		return nil
	case kind == claims.FromPopulator && !metav1.HasAnnotation(pv.ObjectMeta, volume.AnnBoundByController):
		// Its populator has filled the volume under a claim of its own, and handed it over.
		return nil
	}
	return berth.Because(berth.ReasonSourceIgnored,
		"claim %s was not filled from %s %s: Kubernetes bound it to the existing "+
			"PersistentVolume %s, which has another claim's data. Stop its pod, set that volume to Retain, and make the claim "+
			"again; or, to keep this data: kubectl annotate pvc -n %s %[1]s %[6]s=%[4]s",
		c.Name, kind, name, pv.Name, c.Namespace, berth.AnnotationKeepVolume)
}

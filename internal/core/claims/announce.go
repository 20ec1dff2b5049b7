package claims

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
)

// Unannounced reports whether a claim waits for a node, and does not yet name who is to provision it. Once it has
// a node the binder is about to write, and would warn of a failure if it lost that race.
func Unannounced(c *corev1.PersistentVolumeClaim) bool {
	waiting := c.Spec.VolumeName == "" && c.DeletionTimestamp == nil && SelectedNode(c) == ""
	return waiting && c.Annotations[volume.AnnStorageProvisioner] == ""
}

// Announce names Berth as a claim's provisioner, exactly as Kubernetes' volume binder would.
func Announce(c *corev1.PersistentVolumeClaim) {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, volume.AnnStorageProvisioner, berth.Provisioner)
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, volume.AnnBetaStorageProvisioner, berth.Provisioner)
}

package kit

import (
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/snapshots"
)

// NewSnapshotClass builds one of Berth's, with parameters given as keys and values in turn. Its name begins
// with the kit's namespace.
func (k *Kit) NewSnapshotClass(name string, parameters ...string) *snapshots.Class {
	class := &snapshots.Class{
		ObjectMeta: metav1.ObjectMeta{Name: k.Namespace + "-" + name}, Driver: berth.Provisioner,
		DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete, Parameters: map[string]string{},
	}
	for pair := range slices.Chunk(parameters, 2) {
		class.Parameters[pair[0]] = pair[1]
	}
	return class
}

// NewSnapshot builds a VolumeSnapshot of a claim.
func (k *Kit) NewSnapshot(name, claim, class string) *snapshots.Snapshot {
	s := &snapshots.Snapshot{ObjectMeta: k.Meta(name)}
	if s.Spec.Source.PersistentVolumeClaimName = &claim; class != "" {
		s.Spec.VolumeSnapshotClassName = &class
	}
	return s
}

// NewBoundSnapshot builds a VolumeSnapshot, and a content that gives it the data with a handle.
func (k *Kit) NewBoundSnapshot(name, handle string) (*snapshots.Snapshot, *snapshots.Content) {
	s := &snapshots.Snapshot{ObjectMeta: k.Meta(name)}
	c := &snapshots.Content{ObjectMeta: metav1.ObjectMeta{Name: k.Namespace + "-" + name}}
	s.Spec.Source.VolumeSnapshotContentName = &c.Name
	c.Spec = snapshotv1.VolumeSnapshotContentSpec{
		Driver: berth.Provisioner, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
		Source:            snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: &handle},
		VolumeSnapshotRef: corev1.ObjectReference{Namespace: k.Namespace, Name: name},
	}
	return s, c
}

// Snapshot waits for one to be ready.
func (k *Kit) Snapshot(name string) *snapshots.Snapshot {
	return Await(k, name, func(g Gomega, s *snapshots.Snapshot) {
		g.Expect(snapshots.Ready(s)).To(BeTrue(), "%s", SnapshotError(s))
	})
}

// SnapshotError is the text of a snapshot's error, or "".
func SnapshotError(s *snapshots.Snapshot) string {
	if s.Status == nil {
		return ""
	}
	return snapshots.Trouble(s.Status.Error)
}

// AwaitSnapshotError waits for a snapshot that is not ready, and says so with some text.
func (k *Kit) AwaitSnapshotError(name, pattern string) {
	Await(k, name, func(g Gomega, s *snapshots.Snapshot) {
		g.Expect(SnapshotError(s)).To(MatchRegexp(pattern))
		g.Expect(s.Status.ReadyToUse).To(HaveValue(BeFalse()))
	})
}

// Handle is a ready snapshot's.
func (k *Kit) Handle(snapshot string) string {
	return string(snapshots.Handle(Await[snapshots.Content](k, "/"+snapshots.ContentName(k.Snapshot(snapshot)))))
}

// CloneOf gives a claim another as its source.
func CloneOf(source string, c *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	c.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source}
	return c
}

// FromSnapshot gives a claim a snapshot as its source.
func FromSnapshot(source string, c *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	c.Spec.DataSource = &corev1.TypedLocalObjectReference{
		APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: source,
	}
	return c
}

// NewLocalVolume builds another provisioner's PersistentVolume, and a claim that it is bound to.
func (k *Kit) NewLocalVolume(
	name, size, hostname, path string,
) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	c := k.NewClaim(name, size)
	c.Spec.StorageClassName, c.Spec.VolumeName = new("local-path"), k.Namespace+"-"+name
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: c.Spec.VolumeName},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: c.Spec.Resources.Requests, AccessModes: c.Spec.AccessModes, StorageClassName: "local-path",
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path}},
			NodeAffinity: &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onHosts(hostname)}},
			},
		}}
	pv.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": "example.com/local-path"}
	return pv, c
}

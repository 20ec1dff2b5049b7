package volumes

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
)

const id = "v-00000000000000000001"

type pv = corev1.PersistentVolume

func published(revocable bool) *pv {
	l := &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Spec: berth.DiskLedgerSpec{Hostname: "host"}}
	return New(l, &berth.Reservation{
		ID: id, Pool: "p", Disk: "d", Path: "/mnt/d", Bytes: 1 << 20, Revocable: revocable,
		Claim: berth.ClaimRef{Namespace: "ns", Name: "c", UID: "u"}, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
	}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod})
}

func TestAPersistentVolumeServesOneClaimOnOneNode(t *testing.T) {
	g, v := NewWithT(t), published(false)
	g.Expect(v.Name).To(Equal("pvc-u"))
	g.Expect(v.Finalizers).To(ConsistOf(berth.FinalizerRelease))
	g.Expect(v.Spec.ClaimRef.UID).To(BeEquivalentTo("u"))
	g.Expect(v.Spec.Capacity.Storage().String()).To(Equal("1Mi"))
	g.Expect(v.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	g.Expect(v.Spec.Local.Path).To(Equal("/mnt/d/.berth/volumes/" + id + "/data"))
	g.Expect(volume.CheckNodeAffinity(v, map[string]string{corev1.LabelHostname: "host"})).To(Succeed())
	g.Expect(volume.CheckNodeAffinity(v, map[string]string{corev1.LabelHostname: "n"})).NotTo(Succeed())
	g.Expect(v.Annotations).NotTo(HaveKey(berth.AnnotationRevocable))
	g.Expect(published(true).Annotations).To(HaveKeyWithValue(berth.AnnotationRevocable, "true"))
}

func TestOnlyBerthsOwnVolumesAreLocated(t *testing.T) {
	g := NewWithT(t)
	at, ours := Locate(published(false))
	g.Expect(ours).To(BeTrue())
	g.Expect(at).To(Equal(Location{Node: "n", Disk: "d", Path: "/mnt/d", ID: id}))
	_, ours = Locate(nil)
	g.Expect(ours).To(BeFalse())
	for name, spoil := range map[string]func(*pv){
		"another's":    func(v *pv) { v.Annotations[volume.AnnDynamicallyProvisioned] = "other" },
		"no node":      func(v *pv) { delete(v.Annotations, berth.AnnotationNode) },
		"no disk":      func(v *pv) { delete(v.Annotations, berth.AnnotationDiskID) },
		"not local":    func(v *pv) { v.Spec.Local = nil },
		"another path": func(v *pv) { v.Spec.Local.Path = "/mnt/d" },
		"a path for an ID": func(v *pv) {
			v.Annotations[berth.AnnotationVolumeID], v.Spec.Local.Path = "../x", DataPath("/mnt/d", "../x")
		},
	} {
		v := published(false)
		spoil(v)
		_, ours := Locate(v)
		g.Expect(ours).To(BeFalse(), name)
	}
}

func TestIDsAreValidAndDiffer(t *testing.T) {
	NewWithT(t).Expect(NewID()).To(And(WithTransform(func(id berth.VolumeID) string { return string(id) },
		MatchRegexp(`^v-[0-9a-f]{20}$`)), Not(Equal(NewID()))))
}

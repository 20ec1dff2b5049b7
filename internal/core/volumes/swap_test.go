package volumes

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestASuccessorKeepsAllButItsPlaceAndTheMark(t *testing.T) {
	g, claim := NewWithT(t), berth.ClaimRef{Namespace: "ns", Name: "data", UID: "uid"}
	passage := berth.Passage{
		Operation: "op",
		From:      berth.VolumePlace{Node: "a", Disk: "d-1", Path: "/mnt/1", Volume: "v-00000000000000000001"},
		To:        berth.VolumePlace{Node: "b", Disk: "d-2", Path: "/mnt/2", Volume: "v-00000000000000000002"},
	}
	saved := &berth.SavedVolume{
		Name: "restored", Class: "pool", ReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		Labels: map[string]string{"team": "shop"}, Annotations: map[string]string{"note": "keep"},
	}
	old := Successor(saved, claim, passage.From, "a", 1)
	old.Annotations[berth.AnnotationLeaving] = LeavingMark(passage)
	read, marked := Leaving(old)
	g.Expect(marked).To(BeTrue())
	g.Expect(read).To(Equal(passage))

	next := Successor(Save(old), claim, passage.To, "b", 2)
	g.Expect(At(next, passage.To)).To(BeTrue())
	g.Expect(next).To(And(
		HaveField("Name", "restored"), HaveField("Labels", saved.Labels),
		HaveField("Annotations", And(HaveKeyWithValue("note", "keep"), Not(HaveKey(berth.AnnotationLeaving)))),
		HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimRetain),
	))

	next.Annotations[berth.AnnotationLeaving] = LeavingMark(passage)
	_, marked = Leaving(next)
	g.Expect(marked).To(BeFalse(), "a mark counts only where it was written")
}

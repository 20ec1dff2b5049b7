package claims

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestWhatAClaimIsFilledFrom(t *testing.T) {
	for want, refs := range map[SourceKind][]*corev1.TypedObjectReference{
		NoSource:      {nil},
		FromClaim:     {{Kind: "PersistentVolumeClaim"}, {Kind: "PersistentVolumeClaim", APIGroup: new("")}},
		FromSnapshot:  {{Kind: "VolumeSnapshot", APIGroup: new("snapshot.storage.k8s.io")}},
		FromPopulator: {{Kind: "VolumeSnapshot", APIGroup: new("example.com")}, {Kind: "Archive"}},
	} {
		for _, ref := range refs {
			kind, _ := Source(&corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{DataSourceRef: ref}})
			NewWithT(t).Expect(kind).To(Equal(want), "%v", ref)
		}
	}
}

func TestASourceInAnotherNamespaceIsRefused(t *testing.T) {
	g, c := NewWithT(t), &corev1.PersistentVolumeClaim{}
	c.Namespace, c.Spec.DataSourceRef = "ns", &corev1.TypedObjectReference{Namespace: new("ns")}
	g.Expect(checkSource(c)).To(Succeed())
	c.Spec.DataSourceRef.Namespace = new("other")
	g.Expect(checkSource(c)).To(MatchError(ContainSubstring("another namespace")))
}

func TestATasksOwnSourceIsNotABackupTools(t *testing.T) {
	g, from := NewWithT(t), &berth.TaskVolumeSource{Kind: "VolumeSnapshot", Name: "seed-$(BERTH_INDEX)"}
	c := New("ns", Instance{Task: "db", Index: 2}, berth.TaskVolume{Name: "data", From: from})
	g.Expect(c.Spec.DataSource.Name).To(Equal("seed-2"))
	g.Expect(Cloned(c) && !GivenSource(c)).To(BeTrue())
	c.Spec.DataSource.Name = "from-the-backup"
	g.Expect(GivenSource(c)).To(BeTrue())
}

func TestClaimMetadataCannotDecideAVolume(t *testing.T) {
	g := NewWithT(t)
	for _, key := range []string{berth.LabelTask, "x.berth.dev/y", "volume.kubernetes.io/selected-node", "not a key"} {
		g.Expect(CheckMetadata(berth.ClaimMetadata{Annotations: map[string]string{key: "x"}})).NotTo(Succeed(), key)
	}
	c, m := &corev1.PersistentVolumeClaim{}, berth.ClaimMetadata{
		Labels: map[string]string{"backup": ""}, Annotations: map[string]string{"notberth.dev/owner": "shop"},
	}
	g.Expect(CheckMetadata(m)).To(Succeed())
	g.Expect(HasMetadata(c, m)).To(BeFalse())
	AddMetadata(c, m)
	g.Expect(HasMetadata(c, m)).To(BeTrue())
}

func TestTheLatestRollbacksAreRemembered(t *testing.T) {
	g, marks := NewWithT(t), map[string]string{}
	for i := range maxRollbacks + 1 {
		marks[berth.AnnotationRollbacks] = WithRollback(marks, fmt.Sprint("day", i))
	}
	g.Expect(strings.Fields(WithRollback(marks, "day7"))).To(HaveLen(maxRollbacks))
	g.Expect([]bool{RollbackHandled(marks, "day0"), RollbackHandled(marks, "day1"), RollbackHandled(marks, "day")}).
		To(Equal([]bool{false, true, false}))
}

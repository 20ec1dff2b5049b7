package transfer

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/test/sample"
)

func TestNothingIsCopiedFromAVolumeWhoseTrustedAttributesWouldBeLost(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*World, *corev1.PersistentVolumeClaim, *corev1.Container)
		refused bool
	}{
		"a pod has SYS_ADMIN": {func(*World, *corev1.PersistentVolumeClaim, *corev1.Container) {}, true},
		"it only reads": {func(_ *World, _ *corev1.PersistentVolumeClaim, c *corev1.Container) {
			c.VolumeMounts[0].ReadOnly = true
		}, false},
		"the claim waives them": {func(_ *World, claim *corev1.PersistentVolumeClaim, _ *corev1.Container) {
			claim.Annotations = map[string]string{berth.AnnotationSkipTrusted: "true"}
		}, false},
		"the agent sees them": {func(w *World, _ *corev1.PersistentVolumeClaim, _ *corev1.Container) {
			w.Ledger.Status.Capabilities = append(w.Ledger.Status.Capabilities, berth.CapabilityTrustedAttributes)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			g, pod, claim := NewWithT(t), sample.Pod("db", "data"), &corev1.PersistentVolumeClaim{}
			claim.Namespace, claim.Name = sample.Namespace, "data"
			pod.Spec.Containers = []corev1.Container{{
				SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
				VolumeMounts:    []corev1.VolumeMount{{Name: "data"}},
			}}
			a := sample.Machine("a", 100, sample.Copier, sample.Volume("data", 10))
			w := &World{
				Machine: a, Fleet: []cluster.Machine{a, sample.Machine("b", 100, aClone, sample.Copier)},
				Uses: map[berth.VolumeID]Use{"v-data": {Claim: claim, Pods: []*corev1.Pod{pod}}},
			}
			c.change(w, claim, &pod.Spec.Containers[0])
			written := Decide(w, nil, optionsAt(time.Time{})).Ledgers
			g.Expect(written).To(HaveLen(1))
			if r := written[0].Spec.Reservations[0]; c.refused {
				g.Expect(r.Fill).To(HaveField("Failure", ContainSubstring("pod db mounts claim data with SYS_ADMIN")))
			} else {
				g.Expect(r.Readers).To(HaveLen(1))
			}
		})
	}
}

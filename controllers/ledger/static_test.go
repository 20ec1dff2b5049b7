package ledger

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

func TestAStaticVolumeIsIndexedByTheHostsThatItCanBeOn(t *testing.T) {
	term := func(key string, values ...string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values},
		}}
	}
	on := func(terms ...corev1.NodeSelectorTerm) *corev1.PersistentVolume {
		pv := &corev1.PersistentVolume{}
		pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/a"}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
		return pv
	}
	g := NewWithT(t)
	g.Expect(staticHosts(on(term(corev1.LabelHostname, "a"), term(corev1.LabelHostname, "b")))).To(ConsistOf("a", "b"))
	g.Expect(staticHosts(on(term(corev1.LabelHostname, "a"), term("rack", "1")))).To(ConsistOf(anyHost))
	g.Expect(staticHosts(&corev1.PersistentVolume{})).To(BeEmpty())
}

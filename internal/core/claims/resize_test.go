package claims

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestWhetherAClaimFor1GiAsksToGrow(t *testing.T) {
	for _, row := range []struct {
		phase corev1.PersistentVolumeClaimPhase
		has   string
		want  bool
	}{
		{corev1.ClaimBound, "1023Mi", true},
		{corev1.ClaimBound, "1Gi", false},
		{corev1.ClaimBound, "2Gi", false},
		{corev1.ClaimPending, "0", false},
		{corev1.ClaimLost, "0", false},
	} {
		c := annotatedClaim()
		c.Status.Phase = row.phase
		c.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(row.has)}
		NewWithT(t).Expect(AsksToGrow(c)).To(Equal(row.want), "%s with %s", row.phase, row.has)
	}
}

package cluster_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/test/sample"
)

func class(parameters map[string]string) *storagev1.StorageClass {
	return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "gold"}, Parameters: parameters}
}

func TestPoolOfClass(t *testing.T) {
	g := NewWithT(t)
	g.Expect(cluster.PoolOfClass(class(nil))).To(Equal("gold"))
	g.Expect(cluster.PoolOfClass(class(map[string]string{"pool": "fast"}))).To(Equal("fast"))
}

func TestCheckClass(t *testing.T) {
	g := NewWithT(t)
	known := map[string]string{"pool": "a", "types": "Mount", "diskSelector": "a=b"}
	g.Expect(cluster.CheckClass(class(known))).To(Succeed())
	for _, key := range []string{"Pool", "fsType", "csi.storage.k8s.io/fstype", "revocable"} {
		g.Expect(cluster.CheckClass(class(map[string]string{key: "x"}))).To(MatchError(ContainSubstring(`"` + key + `"`)))
	}
	mounting := class(nil)
	mounting.MountOptions = []string{"noatime"}
	g.Expect(cluster.CheckClass(mounting)).To(MatchError(ContainSubstring("mountOptions")))
}

func TestAClaimsOwnRequirementsWin(t *testing.T) {
	g := NewWithT(t)
	gold := class(map[string]string{"types": "Mount", "pathMatch": "/mnt/.*", "diskSelector": "media in (nvme,ssd)"})
	c := sample.Claim("data", 1)
	c.Annotations[berth.AnnotationTypes] = "Path"

	got, err := cluster.WithClassDefaults(c, gold)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(got.Annotations).To(Equal(map[string]string{
		berth.AnnotationTypes: "Path", berth.AnnotationPathMatch: "/mnt/.*",
	}))
	g.Expect(metav1.FormatLabelSelector(got.Spec.Selector)).To(Equal("media in (nvme,ssd)"))
	g.Expect(c.Annotations).To(HaveLen(1), "the claim itself was changed")

	c.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"media": "hdd"}}
	g.Expect(cluster.WithClassDefaults(c, gold)).To(HaveField("Spec.Selector", c.Spec.Selector))

	_, err = cluster.WithClassDefaults(sample.Claim("data", 1), class(map[string]string{"diskSelector": "a in b"}))
	g.Expect(err).To(MatchError(ContainSubstring("diskSelector")))
}

func TestClassAllows(t *testing.T) {
	type needs = []corev1.TopologySelectorLabelRequirement
	zoned := class(nil)
	zoned.AllowedTopologies = []corev1.TopologySelectorTerm{
		{MatchLabelExpressions: needs{{Key: "zone", Values: []string{"a", "b"}}, {Key: "rack", Values: []string{"1"}}}},
		{MatchLabelExpressions: needs{{Key: "zone", Values: []string{"c"}}}},
		{},
	}
	for _, c := range []struct {
		labels map[string]string
		want   bool
	}{
		{map[string]string{"zone": "b", "rack": "1"}, true},
		{map[string]string{"zone": "c"}, true},
		{map[string]string{"zone": "b", "rack": "2"}, false},
		{map[string]string{"zone": "b"}, false},
		{nil, false},
	} {
		if cluster.ClassAllows(zoned, c.labels) != c.want || !cluster.ClassAllows(class(nil), c.labels) {
			t.Errorf("%v: want %v", c.labels, c.want)
		}
	}
}

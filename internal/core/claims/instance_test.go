package claims

import (
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestNamesNeverCollide(t *testing.T) {
	seen := map[string]Instance{}
	for _, task := range []string{"a", "a-1", "a-1-1", "a-1-r1", "a-r1", "a-11"} {
		for _, index := range []int32{0, 1, 11} {
			for _, incarnation := range []int32{0, 1, 11} {
				i := Instance{task, index, incarnation}
				for _, name := range []string{i.PodName(), i.ClaimName("b"), i.ClaimName("1-b"), i.ClaimName("r1")} {
					if other, taken := seen[name]; taken {
						t.Errorf("%v and %v share %s", i, other, name)
					}
					seen[name] = i
				}
			}
		}
	}
}

func TestAClaimCarriesItsVolumesRequirementsExactly(t *testing.T) {
	g := NewWithT(t)
	for size, bytes := range map[string]int64{"1Ti": 1 << 40, "1.5G": 1_500_000_000, "1.0005k": 1001} {
		c := New("ns", Instance{"db", 2, 1}, berth.TaskVolume{
			Name:         "data",
			Size:         resource.MustParse("1k"),
			Types:        []berth.DiskType{berth.DiskMount},
			MaxDiskSize:  ptr.To(resource.MustParse(size)),
			DiskPath:     &berth.DiskPathFilter{MatchRegex: "a|b"},
			SeparateFrom: []string{"x", "y"},
		})
		v, err := Request(c, "data", &berth.DiskPool{})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(v).To(And(HaveField("MaxDiskBytes", bytes), HaveField("SeparateFrom", []string{"x", "y"})))
		g.Expect([]bool{v.Match.MatchString("b"), v.Match.MatchString("ab")}).To(Equal([]bool{true, false}))
		g.Expect(Ref(c).Task).To(Equal("db"))
		c.Name = "other"
		g.Expect(Ref(c).Task).To(BeEmpty(), "labels alone do not make a claim a task's")
	}
}

func TestATasksClaimNamesItsProvisionerAsTheBinderWould(t *testing.T) {
	NewWithT(t).Expect(annotatedClaim().Annotations).To(And(
		HaveKeyWithValue("volume.kubernetes.io/storage-provisioner", "local.berth.dev"),
		HaveKeyWithValue("volume.beta.kubernetes.io/storage-provisioner", "local.berth.dev"),
	))
}

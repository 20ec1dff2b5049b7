package cluster_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/test/sample"
)

func TestAVolumeAwaitsAnUpgradeOnlyIfThatWouldAdmitIt(t *testing.T) {
	full := sample.Volume("other", 95)
	for want, changes := range map[string][]sample.Change{
		berth.ReasonAgentBehind:          {sample.AgentBehind},
		berth.ReasonInsufficientCapacity: {sample.AgentBehind, full},
		berth.ReasonDiskUnavailable:      {sample.AgentBehind, sample.Cordoned},
	} {
		fleet := sample.Fleet(sample.Machine("a", 100, changes...))
		if want != berth.ReasonDiskUnavailable {
			fleet = append(fleet, sample.Machine("b", 100, full))
		}
		volume := placement.Volume{Pool: sample.PoolName, Bytes: 10 * bytesize.Mi, Types: []berth.DiskType{berth.DiskPath}}
		_, why := cluster.Fit(cluster.Candidates(fleet, cluster.FilterFor(&corev1.PodSpec{}), ""), []placement.Volume{volume})
		NewWithT(t).Expect(why).To(HaveField("Reason", want))
	}
}

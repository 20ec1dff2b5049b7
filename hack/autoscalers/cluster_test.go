package autoscalers

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/testsnapshot"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestTheClusterAutoscalerFitsThePlaceholderOnlyOnItsModelOfANewNode(t *testing.T) {
	g, s := NewWithT(t), newScene(berth.AutoscalerCluster)
	existing := framework.NewTestNodeInfo(s.node, s.agent)
	model, err := simulator.SanitizedTemplateNodeInfoFromNodeInfo(
		t.Context(), existing, "group", nil, false, taints.TaintConfig{})
	g.Expect(err).NotTo(HaveOccurred())
	snapshot := testsnapshot.NewTestSnapshotOrDie(t)
	g.Expect(snapshot.AddNodeInfo(existing)).To(Succeed())
	g.Expect(snapshot.AddNodeInfo(model)).To(Succeed())

	g.Expect(snapshot.CheckPredicates(s.placeholder, s.node.Name)).NotTo(Succeed())
	g.Expect(snapshot.CheckPredicates(s.placeholder, model.Node().Name)).To(Succeed())
	g.Expect(snapshot.CheckPredicates(newScene(berth.AutoscalerKarpenter).placeholder, model.Node().Name)).
		NotTo(Succeed(), "one kind of placeholder would do for both autoscalers")
}

package autoscalers

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/test"

	berth "berth.dev/berth/api/v1alpha1"
)

// nodesAdded runs Karpenter's provisioner once, on a cloud of its own making.
func nodesAdded(t *testing.T, s scene, pending *corev1.Pod) int {
	g, ctx := NewWithT(t), options.ToContext(t.Context(), test.Options())
	nodeName := func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }
	c := fakeclient.NewClientBuilder().WithIndex(&corev1.Pod{}, "spec.nodeName", nodeName).
		WithObjects(test.NodePool(), s.node, s.agent, pending).Build()
	cloud := fake.NewCloudProvider()
	cluster := state.NewCluster(clock.RealClock{}, c, cloud)
	g.Expect(cluster.UpdateNode(ctx, s.node)).To(Succeed())
	recorder := events.NewRecorder(&record.FakeRecorder{})
	results, err := provisioning.NewProvisioner(c, recorder, cloud, cluster, clock.RealClock{}, nil, nil).Schedule(ctx)
	g.Expect(err).NotTo(HaveOccurred())
	return len(results.NewNodeClaims)
}

func TestKarpenterAddsANodeOnlyForItsPlaceholder(t *testing.T) {
	g, s := NewWithT(t), newScene(berth.AutoscalerKarpenter)
	g.Expect(nodesAdded(t, s, s.placeholder)).To(Equal(1))
	g.Expect(nodesAdded(t, s, s.waiting)).To(BeZero(), "the pod itself would do")
	g.Expect(nodesAdded(t, s, newScene(berth.AutoscalerCluster).placeholder)).
		To(BeZero(), "one kind of placeholder would do for both autoscalers")
}

package instance

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/core/plan"
)

func TestARunningPodIsToldWhyItsTaskStopsIt(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	pod, _ := s.run(0)
	s.newImage()
	stop := func() plan.Action { return s.decide().Lists()[0][0] }
	g.Expect(stop().(plan.EvictPod).Why).To(ContainSubstring("db is Stopping (Updating): pod db-0 restarts"))
	s.replicas(0)
	s.Task.Status.Instances = nil
	g.Expect(stop().(plan.DeletePod).Why).To(HaveSuffix("db no longer needs it"))
	pod.Status.Phase = corev1.PodSucceeded
	g.Expect(stop().(plan.DeletePod).Why).To(BeEmpty())
}

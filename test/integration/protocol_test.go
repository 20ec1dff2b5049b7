package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// withoutProtocol has an agent report as one of the last release does, while behind is set.
func withoutProtocol(behind *atomic.Bool) sim.Interceptor {
	return func(_ *sim.Process, req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if behind.Load() && sim.IsWrite(req) && sim.Parse(req).Resource == "diskledgers/status" {
			body, err := io.ReadAll(req.Body)
			if err != nil {
				return nil, err
			}
			body = bytes.ReplaceAll(body, fmt.Appendf(nil, `"protocol":%d,`, berth.Protocol), nil)
			req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		return next.RoundTrip(req)
	}
}

var _ = Describe("An agent that is behind", func() {
	It("releases volumes, and makes and grows none until it is upgraded", func() {
		var behind atomic.Bool
		w.Options.Intercept = withoutProtocol(&behind)
		w.Open(sim.Disks{"/mnt/p": 100})
		growing := w.Task("growing").Volume("data", "10Mi").Run()
		leaving := w.Task("leaving").Volume("data", "10Mi").
			With(func(s *kit.Spec) { s.Retention.WhenDeleted = berth.Delete }).Run()
		pod, released := w.Pod("growing-0").UID, w.VolumeID("leaving-0.data")

		behind.Store(true)
		w.Remove(leaving.StatefulTask)
		w.AwaitVolume(released, "")
		w.AwaitPool(HaveField("Reason", berth.ReasonAgentBehind))
		w.Soon(func(g Gomega) {
			var offers storagev1.CSIStorageCapacityList
			g.Expect(w.Client.List(w.Ctx, &offers, client.MatchingLabels{berth.LabelPool: w.DiskPool.Name})).To(Succeed())
			g.Expect(offers.Items).To(ConsistOf(HaveField("MaximumVolumeSize.Value()", BeZero())))
		})
		waiting := w.Task("waiting").Volume("data", "10Mi").Create()
		waiting.Await(berth.ReasonAgentBehind)
		explained, _ := w.Plugin("", "explain", "waiting", "-n", w.Namespace)
		Expect(explained).To(ContainSubstring("has not been upgraded"))
		growing.Change(kit.SetSize(0, "20Mi")).Await(berth.ReasonAgentBehind)

		behind.Store(false)
		waiting.Await(berth.ReasonReady)
		w.Soon(func(g Gomega) { g.Expect(w.PV("growing-0.data").Spec.Capacity.Storage().String()).To(Equal("20Mi")) })
		Expect(w.Pod("growing-0").UID).To(Equal(pod))
	})
})

package daemon

import (
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestAnAgentCollectsMoreOftenAtRest(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(workingGCPercent))
	var heap agentHeap
	percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	for _, step := range []struct {
		milliseconds int64
		hasOrders    bool
		percent      uint64
	}{{0, false, 25}, {10, true, 50}, {900, false, 50}, {1010, false, 25}, {6000, false, 25}, {9000, true, 50}} {
		heap.follow(step.hasOrders, time.UnixMilli(step.milliseconds))
		metrics.Read(percent)
		NewWithT(t).Expect(percent[0].Value.Uint64()).To(Equal(step.percent), "at %d ms", step.milliseconds)
	}
}

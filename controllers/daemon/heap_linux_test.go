package daemon

import (
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

func TestAnAgentCollectsMoreOftenAtRest(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(workingGCPercent))
	synctest.Test(t, func(t *testing.T) {
		var heap agentHeap
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for i, step := range []struct {
			hasOrders bool
			then      time.Duration
			percent   uint64
		}{
			{false, restAfter, 25},
			{true, time.Minute, 50},
			{false, restAfter / 2, 50},
			{true, time.Minute, 50},
			{false, restAfter / 2, 50},
			{false, restAfter / 2, 25},
			{false, time.Minute, 25},
		} {
			heap.follow(step.hasOrders)
			time.Sleep(step.then) // The clock is synctest's, so this takes no time.
			synctest.Wait()
			metrics.Read(percent)
			NewWithT(t).Expect(percent[0].Value.Uint64()).To(Equal(step.percent), "after step %d", i)
		}
	})
}

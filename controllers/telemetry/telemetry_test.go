package telemetry

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/test/sample"
)

func gauges(changes ...sample.Change) map[*prometheus.Desc]int64 {
	sums := map[*prometheus.Desc]int64{}
	collectNode(sample.Machine("a", 100, changes...), func(d *prometheus.Desc, n int64, _ ...string) { sums[d] += n })
	return sums
}

func TestANodesGauges(t *testing.T) {
	erasing := func(r *berth.Reservation, _ *berth.VolumeStatus) {
		r.State, r.Release = berth.Released, &berth.Release{Action: berth.ActionErase}
	}
	got := gauges(
		sample.Volume("data", 30), sample.Volume("old", 20, sample.Trashed), sample.Volume("going", 1, erasing),
		sample.Orphan("stray", 5),
	)
	for desc, want := range map[*prometheus.Desc]int64{
		diskCapacity: 100 * bytesize.Mi, diskReserved: 56 * bytesize.Mi, diskOrphans: 5 * bytesize.Mi,
		volumeSize: 30 * bytesize.Mi, releases: 1, agentUp: 1,
	} {
		if got[desc] != want {
			t.Errorf("%s is %d, want %d", desc, got[desc], want)
		}
	}
}

func TestAnAgentIsDownOnlyOnAReadyNode(t *testing.T) {
	if up, reported := gauges(sample.AgentDown)[agentUp]; up != 0 || !reported {
		t.Errorf("a down agent gives %d, reported: %v", up, reported)
	}
	if _, reported := gauges(sample.Lost)[agentUp]; reported {
		t.Error("a lost node says something of its agent")
	}
}

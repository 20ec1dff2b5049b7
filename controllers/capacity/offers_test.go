package capacity

import (
	"slices"
	"testing"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/test/sample"
)

func TestOffers(t *testing.T) {
	secondDisk := sample.Ledger(func(l *berth.DiskLedger) {
		d := l.Status.Disks[0]
		d.ID, d.Filesystem = "d-2", "fs2"
		l.Status.Disks = append(l.Status.Disks, d)
	})
	open, closed := sample.Pool(), sample.Pool()
	closed.Class = nil
	for name, c := range map[string]struct {
		machine cluster.Machine
		pool    cluster.Pool
		want    []string
	}{
		"what is free":  {sample.Machine("a", 100, sample.Volume("data", 30)), open, []string{"70Mi"}},
		"never a sum":   {sample.Machine("a", 100, secondDisk), open, []string{"100Mi"}},
		"agent down":    {sample.Machine("a", 100, sample.AgentDown), open, []string{"0"}},
		"a closed pool": {sample.Machine("a", 100), closed, nil},
		"no ledger":     {cluster.Machine{}, open, nil},
	} {
		var got []string
		for _, o := range offers(c.machine, map[string]cluster.Pool{sample.PoolName: c.pool}, "berth") {
			got = append(got, o.MaximumVolumeSize.String())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

package cli

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"berth.dev/berth/internal/core/bytesize"
)

func TestTheProgressLineHasRateAndTimeLeft(t *testing.T) {
	g, start := NewWithT(t), time.Unix(1, 0)
	var s speedometer
	for _, c := range []struct {
		second, mebibytes int64
		want              string
	}{
		{0, 100, " 10%  100Mi of 1000Mi"},
		{2, 300, " 30%  300Mi of 1000Mi  100Mi/s  7s left"},
		{3, 300, " 30%  300Mi of 1000Mi  100Mi/s  7s left"},
		// An agent has restarted.
		{4, 50, "  5%  50Mi of 1000Mi"},
	} {
		now := start.Add(time.Duration(c.second) * time.Second)
		g.Expect(s.line(c.mebibytes*bytesize.Mi, 1000*bytesize.Mi, now)).To(HaveSuffix(c.want))
	}
}

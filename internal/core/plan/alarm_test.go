package plan

import (
	"math"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int32]time.Duration{0: 2, 1: 2, 2: 4, 3: 8, 4: 10, math.MaxInt32: 10} {
		NewWithT(t).Expect(Backoff(failures, 2, 10)).To(Equal(want), "after %d failures", failures)
	}
}

func TestAnAlarmKeepsTheEarliestMomentAhead(t *testing.T) {
	g, now := NewWithT(t), time.Unix(100, 0)
	a := Alarm{Now: now}
	g.Expect(a.Due(now)).To(BeTrue())
	g.Expect(a.After).To(BeZero())
	for _, wait := range []time.Duration{time.Hour, time.Second, time.Minute} {
		g.Expect(a.Due(now.Add(wait))).To(BeFalse())
	}
	g.Expect(a.After).To(Equal(time.Second))
}

func TestASpanFromAStoredTimeIsNeverCutShort(t *testing.T) {
	g, a := NewWithT(t), Alarm{Now: time.Unix(100, 0)}
	g.Expect(a.Elapsed(time.Unix(90, 0), 10*time.Second)).To(BeFalse())
	g.Expect(a.Elapsed(time.Unix(89, 0), 10*time.Second)).To(BeTrue())
}

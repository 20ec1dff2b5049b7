package retry

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestPaceDelaysOnlyAStream(t *testing.T) {
	g, now := NewWithT(t), time.Unix(0, 0)
	p := Pace{Every: time.Second, Burst: 2}
	for range 2 {
		g.Expect(p.Wait("busy", now)).To(BeZero())
		p.Spend("busy", now)
	}
	g.Expect(p.Wait("busy", now)).To(Equal(time.Second))
	g.Expect(p.Wait("other", now)).To(BeZero())
	g.Expect(p.Wait("busy", now.Add(time.Second))).To(BeZero())
	g.Expect(p.Wait("busy", now.Add(time.Minute))).To(BeZero())
	g.Expect(p.byKey).To(BeEmpty())
}

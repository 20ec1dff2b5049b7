package copier

import (
	"fmt"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestNoChangeIsStampedEarlierThanTheClockHasRead(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	for i := range 200 {
		name, moment := fmt.Sprint(dir, "/", i), stampClock()
		g.Expect(os.WriteFile(name, nil, 0o600)).To(Succeed())
		st, err := stat(-1, name)
		g.Expect(err).NotTo(HaveOccurred())
		// A filesystem that keeps whole seconds rounds down.
		if st.Ctime.Nsec != 0 {
			g.Expect(time.Unix(0, entryOf("", &st).ctime)).To(BeTemporally(">=", moment))
		}
	}
}

func TestWhenAStampIsSettled(t *testing.T) {
	fine, whole := time.Unix(1e9, 1), time.Unix(1e9, 0)
	for name, c := range map[string]struct {
		ctime, moment time.Time
		want          bool
	}{
		"in this tick":              {fine, fine, false},
		"a tick ago":                {fine, fine.Add(tick()), false},
		"over a tick ago":           {fine, fine.Add(tick() + 1), true},
		"whole seconds, too young":  {whole, whole.Add(time.Second), false},
		"whole seconds, old enough": {whole, whole.Add(time.Second + 2*tick()), true},
		"finer than the clock":      {fine.Add(time.Millisecond), fine, false},
		"before a clock was reset":  {fine.Add(time.Hour), fine, true},
		"with no clock":             {fine, time.Unix(0, 0), false},
	} {
		NewWithT(t).Expect(stamp{ctime: c.ctime.UnixNano()}.olderThanTick(c.moment)).To(Equal(c.want), name)
	}
}

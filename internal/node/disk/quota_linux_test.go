package disk

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestQuotaAdvice(t *testing.T) {
	for _, c := range []struct {
		enforced     bool
		err          error
		chart, mount bool
	}{
		{true, nil, false, false},
		{true, unix.EPERM, true, false},
		{false, nil, false, true},
		{false, unix.ESRCH, false, true},
		{false, unix.EPERM, true, true},
		{false, unix.ENOSYS, true, true},
	} {
		got := fmt.Sprint(quotaAdvice(c.enforced, c.err))
		if strings.Contains(got, "agent.quota=true") != c.chart || strings.Contains(got, "prjquota") != c.mount {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

package transfer

import (
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

func TestAFailedTargetThatItsSourceHasOutgrownIsGivenUpForALargerOne(t *testing.T) {
	grow := func(s *scene) { s.a.Ledger.Status.Volumes[0].Footprint.BlockBytes = 11 * bytesize.Mi }
	fail := func(s *scene) { s.b.Ledger.Status.Volumes[0].Copy = &berth.CopyStatus{Failure: "no room"} }
	populated := func(s *scene) { s.b.Ledger.Spec.Reservations[0].Populates = "claim" }
	for name, c := range map[string]struct {
		steps     []func(*scene)
		abandoned bool
	}{
		"it may still fit":      {[]func(*scene){grow}, false},
		"it failed for another": {[]func(*scene){fail}, false},
		"measured first":        {[]func(*scene){grow, fail}, true},
		"measured afterwards":   {[]func(*scene){fail, grow}, true},
		"a populator's":         {[]func(*scene){populated, grow, fail}, false},
	} {
		s := newScene(t, aClone)
		for _, step := range c.steps {
			step(s)
			s.step()
		}
		s.Expect(s.fill().Abandoned()).To(Equal(c.abandoned), name)
	}
}

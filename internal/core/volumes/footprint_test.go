package volumes

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"berth.dev/berth/internal/core/bytesize"
)

func TestWhatACopyTakes(t *testing.T) {
	folder := func(files int) func(*Tally) {
		return func(t *Tally) {
			t.Enter()
			for i := range files {
				t.Name(fmt.Sprintf("%010d", i))
			}
			t.Leave()
		}
	}
	for name, c := range map[string]struct {
		count int
		each  func(*Tally)
		// The figures are in whole mebibytes.
		ext4, xfs int64
	}{
		"nothing":                   {0, nil, 0, 0},
		"a few files, to the byte":  {10, func(t *Tally) { t.File(bytesize.Mi) }, 10, 10},
		"a large file's checksums":  {1, func(t *Tally) { t.File(10 * bytesize.Gi) }, 10250, 10250},
		"tiny files take a block":   {2560, func(t *Tally) { t.File(1) }, 10, 12},
		"empty folders":             {40000, folder(0), 161, 24},
		"folders beyond an inode":   {1000, folder(20), 6, 16},
		"short links":               {10000, func(t *Tally) { t.Link(59) }, 1, 6},
		"links too long for ext4":   {10000, func(t *Tally) { t.Link(60) }, 40, 6},
		"links too long for either": {10000, func(t *Tally) { t.Link(1000) }, 40, 45},
	} {
		var tally Tally
		tally.Enter()
		for i := range c.count {
			tally.Name(fmt.Sprintf("%05d", i))
			c.each(&tally)
		}
		total := tally.Total()
		in := func(filesystem string) int64 { return bytesize.WholeMi(FootprintOn(total, filesystem)) / bytesize.Mi }
		NewWithT(t).Expect([]int64{in("ext4"), in("xfs"), in("unheard-of")}).To(Equal([]int64{c.ext4, c.xfs, c.ext4}), name)
	}
}

package copier

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"

	"berth.dev/berth/internal/core/volumes"
)

func TestEntriesThatFindNoRoomWaitForTheDeletionsAfterThem(t *testing.T) {
	r := newRig(t)
	r.receive.Limit, r.receive.Layout = mebibyte, volumes.Packed
	r.sh(`mkdir z; cd z; touch $(seq 1000 3400); mkdir sub; cd sub
		echo 1 >file; ln file twin; ln -s file link; mkfifo pipe; ln file ../../middle`)
	r.finish()
	r.sh("mv z a")
	r.Expect(r.try(PassOptions{})).To(HaveField("Short", true))
	r.finish()
}

func TestACopyStopsShortOfFillingItsDisk(t *testing.T) {
	for want, spare := range map[error]Spare{
		errDiskFull: {Bytes: mebibyte, Inodes: math.MaxInt64}, errNoInodes: {Bytes: math.MaxInt64, Inodes: 10},
	} {
		r := newRig(t)
		r.sh("head -c 4M /dev/urandom >0; touch $(seq 50)")
		r.receive.Spare = func() (left Spare) {
			// This is the receiver's goroutine, on which a test must not fail.
			entries, _ := os.ReadDir(r.to)
			bytes, _ := allocated(-1, r.to+"/0")
			return Spare{Bytes: spare.Bytes - bytes, Inodes: spare.Inodes - int64(len(entries))}
		}
		r.Expect(r.fail()).To(MatchError(want))
		r.Expect(strconv.ParseInt(r.sh("du -B1 $TO/0 | cut -f1"), 10, 64)).To(BeNumerically("<=", spare.Bytes))
		r.Expect(strconv.ParseInt(r.sh("ls $TO | wc -l"), 10, 64)).To(BeNumerically("<=", spare.Inodes))
	}
}

func TestRandomTreesEndEqualAfterPassesThatLackRoom(t *testing.T) {
	for seed := range *seeds / 2 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newRig(t)
			c := r.churn(seed)
			var bytes, inodes atomic.Int64
			r.receive.Spare = func() Spare { return Spare{bytes.Load(), inodes.Load()} }
			for range 4 {
				c.steps(100)
				bytes.Store(c.random.Int64N(4 * blockSize))
				inodes.Store(c.random.Int64N(12))
				r.pass()
				c.steps(c.random.IntN(20))
				bytes.Store(math.MaxInt32)
				inodes.Store(math.MaxInt32)
				r.pass()
				r.expectEqual()
			}
		})
	}
}

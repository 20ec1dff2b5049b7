package copier

import (
	"encoding/binary"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// stampClock reads the clock that stamps files. It moves once a tick, and can fall several behind the true time.
func stampClock() time.Time {
	var now unix.Timespec
	// On failure it is 1970, which settles no stamp.
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return time.Unix(now.Unix())
}

// tick is the step of that clock.
var tick = sync.OnceValue(func() time.Duration {
	var step unix.Timespec
	if err := unix.ClockGetres(unix.CLOCK_REALTIME_COARSE, &step); err != nil {
		return time.Second
	}
	return time.Duration(step.Nano())
})

// olderThanTick reports whether a change after some reading of stampClock would get another stamp than this.
func (s stamp) olderThanTick(moment time.Time) bool {
	step := tick()
	if s.ctime%int64(time.Second) == 0 {
		// ext4 with small inodes keeps whole seconds.
		step += time.Second
	}
	// A stamp far in the future is from before the clock was set back.
	age := moment.Sub(time.Unix(0, s.ctime))
	return age > step || (age < -time.Minute && moment.Unix() > 0)
}

// mountEra gives a number that is the same only for as long as a directory's filesystem stays mounted. It is
// mixed into every stamp, so that none from an earlier mount matches: fdatasync need not store a file's times,
// so after a power cut new data can lie under an old change time.
func mountEra(dir int) uint64 {
	var st unix.Statx_t
	err := unix.Statx(dir, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID_UNIQUE, &st)
	boot, noBoot := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || noBoot != nil || st.Mask&unix.STATX_MNT_ID_UNIQUE == 0 {
		// Linux before 6.8 uses a mount's ID again. All that is sure there is that the filesystem stays mounted
		// while the directory is open.
		return rand.Uint64()
	}
	sum := fnv.New64a()
	_, _ = sum.Write(binary.LittleEndian.AppendUint64(boot, st.Mnt_id)) // A hash never fails.
	return sum.Sum64()
}

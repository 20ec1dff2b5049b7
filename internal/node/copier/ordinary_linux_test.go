//go:build lab

package copier

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

func TestOnDisksASparseFileThatIsWrittenThroughAMappingIsCopied(t *testing.T) {
	const size = 128 * mebibyte
	r := newRigIn(t, mounted(t, "xfs", "512M"), t.TempDir())
	f, err := os.Create(r.from + "/table")
	r.must(err)
	defer func() { _ = f.Close() }()
	for range 8 {
		r.must(f.Truncate(0))
		r.must(f.Truncate(size))
		memory, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_WRITE, unix.MAP_SHARED)
		r.must(err)
		// With no read-ahead, the holes stay out of the page cache.
		r.must(unix.Madvise(memory, unix.MADV_RANDOM))
		var written atomic.Bool
		var pod sync.WaitGroup
		pod.Go(func() {
			defer written.Store(true)
			for mib := range size / mebibyte {
				for _, page := range rand.Perm(mebibyte / pageSize)[:200] {
					memory[mib*mebibyte+page*pageSize] = 1
				}
			}
		})
		for err == nil && !written.Load() {
			_, err = r.try(PassOptions{})
		}
		pod.Wait()
		r.must(unix.Munmap(memory))
		r.must(err)
	}
	r.must(f.Close())
	r.finish()
}

// sharing is a copy within one filesystem.
func sharing(t *testing.T, disk string) *rig {
	r := newRigIn(t, disk+"/a", disk+"/b")
	r.send.Clones = NewClones(r.open(disk+"/a"), r.receive.Scratch)
	r.receive.Clones = r.send.Clones
	r.Expect(r.send.Clones).NotTo(BeNil())
	return r
}

func TestOnDisksFilesWithAndWithoutCopyOnWriteShareBlocks(t *testing.T) {
	for _, script := range []string{"touch table; chattr +C table", "chattr +C $TO"} {
		t.Run(script, func(t *testing.T) {
			r := sharing(t, mounted(t, "btrfs", "256M"))
			r.sh(script + "; head -c 4M /dev/urandom >>table")
			r.age()
			r.finish()
			r.Expect(r.send.Progress.Sent.Load()).To(BeZero())
		})
	}
}

func TestOnDisksAFileThatCannotBeReflinkedIsCopied(t *testing.T) {
	disk := mounted(t, "btrfs", "256M")
	r := sharing(t, disk)
	// No flag gives a new file this one's lack of checksums.
	r.sh("mount -o remount,nodatasum " + disk + "; head -c 4M /dev/urandom >bare; mount -o remount,datasum " + disk)
	r.sh("ln bare twin; head -c 4M /dev/urandom >usual")
	f, err := os.OpenFile(r.from+"/bare", os.O_RDWR, 0)
	r.must(err)
	memory, err := unix.Mmap(int(f.Fd()), 0, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	r.must(err)
	r.must(f.Close())
	defer func() { _ = unix.Munmap(memory) }()
	memory[0]++
	r.age()
	r.Expect(r.pass()).To(BeEquivalentTo(4 * mebibyte))
	r.Expect(r.try(PassOptions{})).To(HaveField("Changed", BeZero()), "a writer that rests leaves it quiet")
	memory[0]++
	r.Expect(r.pass()).To(BeEquivalentTo(blockSize))
	r.expectEqual()
}

func TestOnDisksNewDataUnderAnOldStampIsFoundAfterAMount(t *testing.T) {
	source := mounted(t, "ext4", "64M")
	r := newRigIn(t, source, t.TempDir())
	r.sh("echo 'as it was at first' >table")
	r.age()
	r.pass()
	_ = r.hangUp()
	ctime := r.sh("stat -c %z table")
	r.must(exec.Command("umount", source).Run())

	// As after a power cut, the device has a write whose time was never stored.
	path := filepath.Dir(source) + "/image"
	image, err := os.ReadFile(path)
	r.must(err)
	r.must(os.WriteFile(path, bytes.ReplaceAll(image, []byte("was at first"), []byte("is by now..!")), 0o600))
	r.must(exec.Command("mount", "-o", "loop", path, source).Run())
	r.Expect(r.sh("stat -c %z table; cat table")).To(Equal(ctime + "\nas it is by now..!"))
	r.finish()
}

func TestOnDisksACopyTakesNoMoreThanItsLimit(t *testing.T) {
	for name, script := range map[string]string{
		"folders":    "seq 40000 | xargs mkdir",
		"links":      `seq -f "$(printf %0100d 0)/%g" 40000 | xargs ln -s -t .`,
		"attributes": `seq 20000 | xargs touch`,
	} {
		t.Run(name, func(t *testing.T) {
			target := mounted(t, "ext4 -b 4096", "256M")
			r := newRigIn(t, mounted(t, "xfs", "300M"), target)
			r.receive.Limit = 50 * mebibyte
			r.sh(script)
			if name == "attributes" {
				entries, err := os.ReadDir(r.from)
				r.must(err)
				for _, e := range entries {
					r.must(unix.Setxattr(r.from+"/"+e.Name(), "user.note", bytes.Repeat([]byte(e.Name()+" "), 100)[:150], 0))
				}
			}
			before := usedOn(r, target)
			r.Expect(r.fail()).To(MatchError(ErrNoRoom))
			r.Expect(usedOn(r, target) - before).To(BeNumerically("~", 50*mebibyte, 3*mebibyte))
		})
	}
}

func usedOn(r *rig, disk string) int64 {
	var fs unix.Statfs_t
	r.must(unix.Statfs(disk, &fs))
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize
}

func TestOnDisksAReflinkThatFindsNoRoomComesInTheNextPass(t *testing.T) {
	r := sharing(t, mounted(t, "xfs", "300M"))
	var inodes atomic.Int64
	r.receive.Spare = func() Spare { return Spare{Bytes: mebibyte, Inodes: inodes.Load()} }
	r.sh("mkdir dir; head -c 4M /dev/urandom | tee table >dir/table")
	r.age()
	r.Expect(r.try(PassOptions{})).To(HaveField("Short", true))
	inodes.Store(10)
	r.finish()
}

func TestOnDisksAttributesThatAreSetAgainCountOnce(t *testing.T) {
	r := newRigIn(t, mounted(t, "ext4 -b 4096", "64M"), mounted(t, "ext4 -b 4096", "64M"))
	r.receive.Limit = 4 * mebibyte
	for i := range 1000 {
		name := fmt.Sprint(r.from, "/", i)
		r.must(os.WriteFile(name, nil, 0o600))
		r.must(unix.Setxattr(name, "user.note", fmt.Appendf(nil, "%200d", i), 0))
	}
	r.finish()
	r.sh("touch *")
	r.Expect(r.try(PassOptions{})).To(HaveField("Short", false))
}

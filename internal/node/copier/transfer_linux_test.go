package copier

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

const mebibyte = 1 << 20

func TestEveryKindOfEntryIsKept(t *testing.T) {
	r := newRig(t)
	r.sh(`mkdir -p a/b empty; echo one >a/b/f; : >nothing; head -c 3000000 /dev/urandom >large
		ln a/b/f second; ln -s /run/postgresql/socket outside; ln -s a/b inside; ln -P inside again; mkfifo pipe
		echo x >$'new\nline\xff'; chmod 6755 large; chmod 3770 a; touch -d '1999-12-31 23:59:59.123456789' nothing a`)
	r.must(unix.Setxattr(r.from+"/large", "user.note", []byte{0, 1, 2}, 0))
	listener, err := net.Listen("unix", r.from+"/s.sock")
	r.must(err)
	defer func() { _ = listener.Close() }()
	r.finish()
	r.Expect(r.sh(`readlink $TO/outside; stat -c %h $TO/second; ls $TO | grep -c sock || true`)).
		To(Equal("/run/postgresql/socket\n2\n0"))
}

func TestALaterPassSendsOnlyWhatChanged(t *testing.T) {
	for script, want := range map[string]int64{
		"true":                         0,
		"chmod 600 large; touch large": 0,
		"cp large copy; mv copy large": 0,
		"truncate -s 1M large":         0,
		"printf x | dd of=large bs=1 seek=2000000 conv=notrunc": blockSize,
		"printf x >>large":                    1,
		"fallocate -p -o 64K -l 128K large":   0,
		"fallocate -p -o 68K -l 4K large":     blockSize - pageSize,
		"rm -r dir; echo 12 >dir":             3,
		"rm large; mkdir large; : >large/two": 0,
		// The time of a write can be set back, and the stamp cannot.
		"cp -p dir/small was; echo 321 >dir/small; touch -r was dir/small; rm was": 4,
	} {
		t.Run(script, func(t *testing.T) {
			r := newRig(t)
			r.sh("head -c 4M /dev/urandom | tr x y >large; mkdir dir; echo 123 >dir/small")
			r.age()
			r.Expect(r.pass()).To(BeEquivalentTo(4*mebibyte + 4))
			r.sh(script)
			r.Expect(r.pass()).To(Equal(want))
			r.expectEqual()
		})
	}
}

func TestAFileThatIsClearedByItsStampIsNotRead(t *testing.T) {
	r := newRig(t)
	r.sh("head -c 4M /dev/urandom >large")
	r.age()
	r.pass()
	before := r.send.Progress.Steps.Load()
	r.pass()
	r.Expect(r.send.Progress.Steps.Load()-before).To(BeEquivalentTo(1), "one step for the name, and none for a block")
}

func TestAWriteThroughAMappingIsFoundThoughItMovesNoTime(t *testing.T) {
	r := newRig(t)
	r.sh("head -c 8K /dev/zero >mapped")
	f, err := os.OpenFile(r.from+"/mapped", os.O_RDWR, 0)
	r.must(err)
	memory, err := unix.Mmap(int(f.Fd()), 0, 8<<10, unix.PROT_WRITE, unix.MAP_SHARED)
	r.must(errors.Join(err, f.Close()))
	memory[0] = 1
	r.age()
	r.pass()
	memory[0] = 2
	r.Expect(r.try(PassOptions{FindWriters: true})).To(HaveField("Writer", "mapped"))
	memory[0] = 3
	r.must(unix.Munmap(memory))
	r.finish()
}

func TestAWriterIsFoundThoughItHasNotWritten(t *testing.T) {
	r := newRig(t)
	r.sh("mkdir dir dir/300.sub; cd dir; touch $(seq 100 699)")
	r.age()
	r.finish()
	for _, name := range []string{"dir/100", "dir/300", "dir/301", "dir/500", "dir/699"} {
		f, err := os.OpenFile(r.from+"/"+name, os.O_WRONLY, 0)
		r.must(err)
		r.Expect(r.try(PassOptions{FindWriters: true})).To(HaveField("Writer", name))
		r.must(f.Close())
	}
	r.finish()
}

func TestHolesAndLinksTakeNoRoom(t *testing.T) {
	r := newRig(t)
	r.receive.Limit = 20 * mebibyte
	r.sh(`truncate -s 2G sparse; for at in 0 17 300000; do echo x | dd of=sparse bs=4K seek=$at conv=notrunc 2>&1; done
		head -c 10M /dev/urandom >file; for n in $(seq 100); do ln file link$n; done`)
	r.Expect(r.pass()).To(BeEquivalentTo(10*mebibyte + 3*pageSize))
	r.Expect(r.sh("cmp sparse $TO/sparse; stat -c %h $TO/file; du -sm $TO | cut -f1")).To(Equal("101\n11"))
}

func TestNoPassNeedsRoomForAFileAndItsSuccessor(t *testing.T) {
	r := newRig(t)
	r.receive.Limit = 10 * mebibyte
	r.sh("head -c 9M /dev/urandom >old")
	r.pass()
	r.sh("rm old; head -c 9M /dev/urandom >new")
	r.Expect(r.try(PassOptions{})).To(HaveField("Short", true))
	r.Expect(r.sh("du -k $TO/new | cut -f1")).To(Equal("1024"), "it took only the room that the old file left")
	r.finish()
}

func TestATreeThatDoesNotFitIsNeverWhole(t *testing.T) {
	r := newRig(t)
	r.receive.Limit = mebibyte
	r.sh("head -c 2M /dev/urandom >large")
	r.Expect(r.try(PassOptions{})).To(HaveField("Short", true))
	r.must(r.sender.Seal(Seal{Token: "t"}))
	r.Expect(r.hangUp()).To(MatchError(errMalformed))

	r.pass()
	r.pass()
	_, err := r.try(PassOptions{})
	r.Expect(err).To(MatchError(ErrConnection))
	r.Expect(r.hangUp()).To(MatchError(ErrNoRoom))
}

func TestAFileThatFoundNoRoomStillGetsItsSize(t *testing.T) {
	r := newRig(t)
	r.receive.Limit = pageSize
	r.sh("head -c 16K /dev/urandom >file")
	r.Expect(r.try(PassOptions{})).To(HaveField("Short", true))
	r.sh("fallocate -p -o 4K -l 12K file")
	r.finish()
}

func TestADeletionCountsAsARecentWrite(t *testing.T) {
	r := newRig(t)
	r.sh("mkdir queue; echo 1 >queue/job")
	r.age()
	before, err := r.try(PassOptions{})
	r.must(err)
	r.sh("rm queue/job")
	r.Expect(r.try(PassOptions{})).To(HaveField("Newest", BeNumerically(">", before.Newest)))
}

func TestWhichAttributesAreTheDatas(t *testing.T) {
	for name, want := range map[string]bool{
		"user.note": true, "trusted.overlay.opaque": true, "security.capability": true, "security.NTACL": true,
		defaultACL: true, "security.selinux": false, "security.SMACK64EXEC": false, "trusted.SGI_ACL_FILE": false,
		"btrfs.compression": false,
	} {
		NewWithT(t).Expect(kept(name)).To(Equal(want), name)
	}
}

// cut breaks a connection after so many bytes.
type cut struct {
	net.Conn
	left int
}

func (c *cut) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:min(len(p), c.left)])
	if c.left -= n; n < len(p) {
		return n, errors.Join(err, io.ErrClosedPipe, c.Close())
	}
	return n, err
}

func TestACopyGoesOnWhereItWasCut(t *testing.T) {
	r := newRig(t)
	r.sh("head -c 8M /dev/urandom >large")
	r.wrap = func(c net.Conn) io.ReadWriteCloser { return &cut{c, 6 * mebibyte} }
	_, err := r.try(PassOptions{})
	r.Expect(err).To(MatchError(ErrConnection))
	r.Expect(r.hangUp()).To(MatchError(ErrConnection))
	r.Expect(r.pass()).To(BeNumerically("<=", 2*mebibyte+blockSize))
	r.finish()

	seal := Seal{Token: "token", Lineage: "lineage", Generation: 3}
	r.must(r.sender.Seal(seal))
	r.must(r.hangUp())
	r.Expect(r.seal).To(Equal(seal))
}

func TestABlockThatIsChangedAndChangedBackAroundACutIsRight(t *testing.T) {
	r := newRig(t)
	r.sh("head -c 2M /dev/urandom >file; cp file ../first")
	r.pass()
	_ = r.hangUp()
	r.sh("head -c 2M /dev/urandom >file")
	r.wrap = func(c net.Conn) io.ReadWriteCloser { return &cut{c, mebibyte} }
	_, err := r.try(PassOptions{})
	r.Expect(errors.Join(err, r.hangUp())).To(MatchError(ErrConnection))
	r.wrap = nil
	r.sh("cat ../first >file")
	r.finish()
}

// flip changes one byte on the way.
type flip struct {
	net.Conn
	at int
}

func (f *flip) Write(p []byte) (int, error) {
	if p = slices.Clone(p); f.at >= 0 && f.at < len(p) {
		p[f.at]++
	}
	f.at -= len(p)
	return f.Conn.Write(p)
}

func TestDamageOnTheWayFailsTheChecksum(t *testing.T) {
	r := newRig(t)
	r.sh("head -c 1M /dev/urandom >file")
	r.wrap = func(c net.Conn) io.ReadWriteCloser { return &flip{c, 5000} }
	_, err := r.try(PassOptions{})
	r.Expect(err).To(HaveOccurred())
	r.Expect(r.hangUp()).To(MatchError(ContainSubstring(`"file": the other side sent something malformed: a block fails`)))
}

func TestADirectoryBeyondTheBudgetIsListedWholeAndInOrder(t *testing.T) {
	r := newRig(t)
	var want, got []string
	for n := range 1000 {
		want = append(want, fmt.Sprintf("%s%04d", strings.Repeat("n", 50), n))
		r.must(os.WriteFile(r.from+"/"+want[n], nil, 0o600))
	}
	l := newLister()
	l.budget = leastBudget
	r.must(l.each(int(r.open(r.from).Fd()), func(names []string) error {
		r.Expect(cost(names)).To(BeNumerically("<=", leastBudget))
		got = append(got, names...)
		return nil
	}))
	r.Expect(got).To(Equal(want))
}

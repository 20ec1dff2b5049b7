package transfer

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Clones hands open files from a sender to a receiver in the same process, which reflinks them.
// The two must share a context that ends when either does.
type Clones struct{ files chan *os.File }

// NewClones returns nil unless a reflink works from one directory to the other.
func NewClones(from, to *os.File) *Clones {
	var probes [2]int
	for i, dir := range []*os.File{from, to} {
		fd, err := unix.Openat(int(dir.Fd()), ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return nil
		}
		defer drop(fd)
		probes[i] = fd
	}
	if unix.IoctlFileClone(probes[1], probes[0]) != nil {
		return nil
	}
	return &Clones{make(chan *os.File)}
}

// offer waits until the receiver has taken the file. What the sender has written must be flushed first.
func (c *Clones) offer(ctx context.Context, fd int) error {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(own), "")
	select {
	case c.files <- file:
		return nil
	case <-ctx.Done():
		return errors.Join(broken(ctx.Err()), file.Close())
	}
}

// cloneInto makes an empty file a reflink of the next one on offer.
func (c *Clones) cloneInto(ctx context.Context, fd int) error {
	select {
	case file := <-c.files:
		return errors.Join(os.NewSyscallError("reflink", unix.IoctlFileClone(fd, int(file.Fd()))), file.Close())
	case <-ctx.Done():
		return broken(ctx.Err())
	}
}

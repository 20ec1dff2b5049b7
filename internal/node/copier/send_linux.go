package copier

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// SendOptions may all be zero.
type SendOptions struct {
	// Shadows is a directory on the tree's own XFS filesystem, for reflinks of up to ShadowBytes.
	Shadows     *os.File
	ShadowBytes int64
	// Clones is shared with a receiver on the same filesystem, if that has reflinks.
	Clones *Clones
	// Progress is kept up to date.
	Progress *Progress
}

// Sender copies a tree to the receiver at the other end of a connection. It is of no use after an error.
type Sender struct {
	SendOptions
	conn    connection
	in      *decoder
	out     *encoder
	root    int
	mount   mount
	device  uint64
	lister  *lister
	reader  *reader
	shadows shadows
	scratch []byte
	// stampsWrites is false on tmpfs, where a write through a mapping may never move a stamp.
	stampsWrites bool
	// era is the tree's mountEra.
	era uint64
	// unshared holds the inodes that the filesystem has refused to reflink.
	unshared map[uint64]struct{}
}

// NewSender takes over the connection. The tree must stay open until Close.
func NewSender(conn io.ReadWriteCloser, tree *os.File, o SendOptions) (s *Sender, err error) {
	if o.Progress == nil {
		o.Progress = &Progress{}
	}
	s = &Sender{
		SendOptions: o, conn: connection{conn}, root: int(tree.Fd()),
		lister: newLister(), shadows: shadows{dir: -1}, scratch: make([]byte, maxXattrBytes),
		unshared: map[uint64]struct{}{},
	}
	s.in, s.out = newDecoder(s.conn), newEncoder(s.conn)
	var fs unix.Statfs_t
	st, err := stat(s.root, "")
	if err = errors.Join(err, unix.Fstatfs(s.root, &fs)); err == nil {
		s.reader, err = newReader()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	s.mount, s.stampsWrites = mountOf(&st), fs.Type != unix.TMPFS_MAGIC
	s.device, s.era = unix.Mkdev(st.Dev_major, st.Dev_minor), mountEra(s.root)
	if o.Shadows != nil && fs.Type == unix.XFS_SUPER_MAGIC && empty(int(o.Shadows.Fd())) == nil {
		s.shadows = shadows{dir: int(o.Shadows.Fd()), room: o.ShadowBytes}
	}
	return s, nil
}

// Close ends the connection.
func (s *Sender) Close() {
	_ = s.conn.Close()
	s.reader.close()
}

// PassOptions may all be zero.
type PassOptions struct {
	// BytesPerSecond bounds the data that is sent.
	BytesPerSecond int64
	// FindWriters asks of every file whether it is open for writing, and not only of those that changed.
	FindWriters bool
}

// sending is one pass on the sender's side.
type sending struct {
	*Sender
	PassOptions
	ctx     context.Context
	index   *cursor
	limit   *rate.Limiter
	summary Summary
	// linked holds the inodes with several names that have been sent.
	linked map[uint64]struct{}
	// path leads to the present directory, and writers is that one's search.
	path    []string
	writers *writerSearch
}

// Pass makes the receiver's tree equal to this one, as far as this one holds still. When it returns, the
// receiver has synced.
func (s *Sender) Pass(ctx context.Context, o PassOptions) (Summary, error) {
	defer context.AfterFunc(ctx, func() { _ = s.conn.Close() })()
	s.Progress.Covered.Store(0)
	s.out.number(requestPass)
	if err := s.out.flush(); err != nil {
		return Summary{}, err
	}
	p := &sending{Sender: s, PassOptions: o, ctx: ctx, index: openIndex(s.in), linked: map[uint64]struct{}{}}
	if o.BytesPerSecond > 0 {
		p.limit = rate.NewLimiter(rate.Limit(o.BytesPerSecond), 4*blockSize)
	}
	var err error
	if s.reader.summer, err = newSummer(p.index.header.Key); err != nil {
		return Summary{}, err
	}
	if err := p.top(); err != nil {
		return Summary{}, err
	}
	if err := s.out.flush(); err != nil {
		return Summary{}, err
	}
	p.summary.Short = s.in.flag()
	return p.summary, s.in.err
}

// Seal tells the receiver that its tree is whole, after which it takes no pass.
func (s *Sender) Seal(seal Seal) error {
	s.out.number(requestSeal)
	s.out.text(seal.Token)
	s.out.text(seal.Lineage)
	s.out.signed(seal.Generation)
	return s.out.flush()
}

// topName stands for the tree's own directory, which an index has as its one entry.
const topName = "top"

func (p *sending) top() error {
	old := p.index.take()
	if p.index.require(old.kind == kindDirectory, "the index has no top"); p.index.err != nil {
		return p.index.err
	}
	moment := stampClock()
	st, err := stat(p.root, "")
	if err != nil {
		return err
	}
	return p.directory(p.root, p.describe(topName, &st, moment), &st, old)
}

// describe gives the entry for what was seen after some moment.
func (p *sending) describe(name string, st *unix.Statx_t, moment time.Time) entry {
	e := entryOf(name, st)
	e.inode ^= p.era
	e.settled = e.olderThanTick(moment)
	return e
}

// same reports whether the receiver is known to have an entry as it is.
func (p *sending) same(e, old entry) bool {
	return p.index.header.Complete && old.settled && old.kind == e.kind && old.stamp == e.stamp
}

// announce begins an entry.
func (p *sending) announce(e, old entry, t treatment) {
	if old.kind != e.kind || old.stamp != e.stamp {
		p.summary.Changed++
	}
	// Berth's own closing of a volume stamps its top directory. A stamp in the future is from before the
	// clock was set back, and would hide the others.
	top := e.kind == kindDirectory && len(p.path) == 0
	if !top && e.ctime > p.summary.Newest && e.ctime <= time.Now().Add(tick()).UnixNano() {
		p.summary.Newest = e.ctime
	}
	p.out.entry(e)
	p.out.treatment(t)
}

// directory sends a directory's entries, and then its attributes, which the entries would disturb.
func (p *sending) directory(fd int, e entry, st *unix.Statx_t, old entry) error {
	p.announce(e, old, treatment{same: p.same(e, old)})
	indexed := old.kind == kindDirectory
	err := p.lister.each(fd, func(names []string) error { return p.children(fd, names, indexed) })
	if err == nil && indexed {
		_, err = p.index.seek("", p.gone)
	}
	if err != nil {
		return err
	}
	a, err := inode{fd: fd}.attributes(st, p.scratch)
	p.out.end()
	p.out.attributes(a)
	return err
}

func (p *sending) children(dir int, names []string, indexed bool) (err error) {
	outer, search := p.writers, newWriterSearch(dir)
	p.writers = search
	for i := 0; i < len(names) && err == nil; i++ {
		err = at(names[i], p.child(dir, names[i], indexed))
	}
	p.writers = outer
	writer, failed := search.end()
	if writer != "" {
		p.noteWriter(writer)
	}
	return cmp.Or(err, failed)
}

// gone passes over an entry of the index that the tree no longer has. The receiver removes it unasked.
func (p *sending) gone(old entry) error {
	p.summary.Changed++
	for depth := 0; ; old = p.index.take() {
		switch old.kind {
		case kindDirectory:
			depth++
		case kindEnd:
			depth--
		default:
			held := p.index.blocksOf(old)
			held.skip(noBlock)
			p.shadows.discard(old.shadow)
		}
		if depth <= 0 || p.index.err != nil {
			return p.index.err
		}
	}
}

var (
	errDevice = errors.New("it is a device node, which cannot be copied; remove it")
	// A btrfs subvolume numbers its inodes anew, so its files would pass for hard links to others.
	errSubvolume = errors.New("it is a subvolume, which cannot be copied; make it a plain directory")
	// errOmitted says that an entry has changed under the pass, which leaves it out.
	errOmitted = errors.New("it is left out")
)

func (p *sending) child(dir int, name string, indexed bool) error {
	if err := errors.Join(p.out.err, broken(p.ctx.Err())); err != nil {
		return err
	}
	p.Progress.Steps.Add(1)
	moment := stampClock()
	st, err := stat(dir, name)
	switch {
	case replaced(err):
		p.summary.Changed++
		return nil
	case err != nil:
		return err
	case mountOf(&st) != p.mount:
		return errMounted
	case st.Mode&unix.S_IFMT == unix.S_IFSOCK:
		return nil
	case kindOf(&st) == kindEnd:
		return errDevice
	}
	e, old := p.describe(name, &st, moment), entry{}
	if _, sent := p.linked[st.Ino]; sent && e.kind != kindDirectory && st.Nlink > 1 {
		e.kind = kindLink
	}
	if indexed {
		if old, err = p.index.seek(name, p.gone); err != nil {
			return err
		}
	}
	if old.kind != kindEnd && old.kind != e.kind {
		if err := p.gone(old); err != nil {
			return err
		}
		old = entry{}
	}
	if err = p.send(dir, e, &st, old); !errors.Is(err, errOmitted) {
		return err
	}
	p.summary.Omitted = true
	if p.summary.Changed++; old.kind == kindEnd {
		return nil
	}
	return p.gone(old)
}

// send sends one entry, or returns errOmitted before it has sent or read anything for it.
func (p *sending) send(dir int, e entry, st *unix.Statx_t, old entry) error {
	switch e.kind {
	case kindLink:
		p.announce(e, old, treatment{})
		return nil
	case kindDirectory:
		return p.subdirectory(dir, e.name, old)
	case kindFile:
		return p.file(dir, e, st, old)
	default:
		return p.special(dir, e, st, old)
	}
}

func (p *sending) subdirectory(dir int, name string, old entry) error {
	if len(p.path) >= maxDepth {
		return errTooDeep
	}
	moment := stampClock()
	fd, st, err := p.mount.open(dir, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if replaced(err) {
		return errOmitted
	} else if err != nil {
		return err
	}
	defer drop(fd)
	if unix.Mkdev(st.Dev_major, st.Dev_minor) != p.device {
		return errSubvolume
	}
	p.path = append(p.path, name)
	defer func() { p.path = p.path[:len(p.path)-1] }()
	return p.directory(fd, p.describe(name, &st, moment), &st, old)
}

// link reports whether an inode has other names, which are then sent as links to this one.
func (p *sending) link(st *unix.Statx_t) bool {
	if st.Nlink > 1 {
		p.linked[st.Ino] = struct{}{}
	}
	return st.Nlink > 1
}

// special sends a symbolic link or a pipe.
func (p *sending) special(dir int, e entry, st *unix.Statx_t, old entry) error {
	if p.same(e, old) {
		p.announce(old, old, treatment{same: true, linked: p.link(st)})
		return nil
	}
	a, err := unopened(dir, e.name).attributes(st, p.scratch)
	length := 0
	if err == nil && e.kind == kindSymlink {
		length, err = unix.Readlinkat(dir, e.name, p.scratch)
	}
	if replaced(err) || errors.Is(err, unix.EINVAL) {
		return errOmitted
	} else if err != nil {
		return err
	}
	p.announce(e, old, treatment{linked: p.link(st)})
	p.out.text(string(p.scratch[:length]))
	p.out.attributes(a)
	return nil
}

func (p *sending) noteWriter(name string) {
	if p.summary.Writer == "" {
		p.summary.Writer = abridge(strings.Join(append(p.path[:len(p.path):len(p.path)], name), "/"))
	}
}

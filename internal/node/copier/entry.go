package copier

import (
	"math"
	"math/bits"
	"strings"
)

// kind is what an entry is. The zero kind ends a directory.
type kind uint8

const (
	kindEnd kind = iota
	kindDirectory
	kindFile
	kindSymlink
	kindPipe
	// kindLink is a further name for an inode that the pass has met already.
	kindLink
)

const (
	maxName = 255
	maxSize = 1 << 62
)

// stamp moves when a file changes, with the exceptions that entry.settled covers.
type stamp struct {
	// inode is the inode's number, mixed with the era of its mount.
	inode uint64
	ctime int64
}

// entry is one name in a directory. A directory's entries follow it in the order of their names, and a
// file's blocks in the order of their numbers.
type entry struct {
	kind kind
	name string
	stamp
	size int64
	// settled says that any later change must move the stamp: when the entry was read, nobody had it
	// open for writing, and the stamp was over a clock tick old.
	settled bool
	// shadow names the sender's reflink of the file as it was sent; 0 if there is none.
	shadow uint64
}

func (e *encoder) entry(x entry) {
	e.number(uint64(x.kind))
	e.text(x.name)
	e.number(x.inode)
	e.signed(x.ctime)
	e.signed(x.size)
	e.flag(x.settled)
	e.number(x.shadow)
}

// end closes a directory's entries, or a file's blocks.
func (e *encoder) end() { e.number(0) }

func (d *decoder) entry() (x entry) {
	if x.kind = kind(d.number(uint64(kindLink))); x.kind == kindEnd {
		return x
	}
	x.name = d.text(maxName)
	x.inode, x.ctime = d.number(math.MaxUint64), d.signed()
	x.size = int64(d.number(maxSize))
	x.settled, x.shadow = d.flag(), d.number(math.MaxUint64)
	plain := x.name != "" && x.name != "." && x.name != ".." && !strings.ContainsAny(x.name, "/\x00")
	if d.require(plain, "a name is a path"); d.err != nil {
		return entry{}
	}
	return x
}

// treatment says how the receiver gets an entry of a pass.
type treatment struct {
	// same entries are as the index has them, and nothing follows but a directory's entries.
	same bool
	// linked says that the inode has other names, which may follow.
	linked bool
	// cloned files come as a reflink. Their blocks follow only if that is refused.
	cloned bool
}

func (e *encoder) treatment(t treatment) {
	e.flag(t.same)
	e.flag(t.linked)
	e.flag(t.cloned)
}

func (d *decoder) treatment() treatment { return treatment{d.flag(), d.flag(), d.flag()} }

// Files are compared in blocks, and their holes are kept in pages.
const (
	pageSize      = 4 << 10
	pagesPerBlock = 16
	blockSize     = pagesPerBlock * pageSize
	// noBlock is the number of the block that ends a file.
	noBlock = math.MaxInt64
)

// block describes one part of a file. Its data is that of its pages, with no gaps.
type block struct {
	number int64
	// pages has a bit for each page that is not a hole.
	pages uint16
	// sum is zero where the content is not known.
	sum checksum
}

// room is what the block takes on a disk.
func (b block) room() int64 { return int64(bits.OnesCount16(b.pages)) * pageSize }

// span is a part of a file, from start up to end.
type span struct{ start, end int64 }

// spans lists the parts of a file of some size that the block's pages cover.
func (b block) spans(size int64, into []span) []span {
	for page := 0; b.pages>>page != 0; {
		page += bits.TrailingZeros16(b.pages >> page)
		run := bits.TrailingZeros16(^(b.pages >> page))
		start := b.number*blockSize + int64(page)*pageSize
		if start < size {
			into = append(into, span{start, min(start+int64(run)*pageSize, size)})
		}
		page += run
	}
	return into
}

// length is that of the block's data.
func (b block) length(size int64) (n int64) {
	var room [pagesPerBlock]span
	for _, s := range b.spans(size, room[:0]) {
		n += s.end - s.start
	}
	return n
}

func (e *encoder) block(b block) {
	e.signed(b.number + 1)
	e.number(uint64(b.pages))
	e.raw(append(e.w.AvailableBuffer(), b.sum[:]...))
}

func (d *decoder) block() block {
	b := block{number: int64(d.number(maxSize/blockSize)) - 1}
	if b.number >= 0 {
		b.pages = uint16(d.number(math.MaxUint16))
		d.raw(b.sum[:])
	}
	if b.number < 0 || d.err != nil {
		return block{number: noBlock}
	}
	return b
}

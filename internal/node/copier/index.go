package copier

import "encoding/binary"

// header begins an index. The top directory's entries follow it.
type header struct {
	Key checksumKey
	// Used is the room that all of the blocks take.
	Used int64
	// Complete says that every entry is as its stamp says. It is false if data was left out, or if the
	// index was made by reading the copy. The checksums are right either way.
	Complete bool
}

// bytes are always equally many, so that the header can be written again once the entries are known.
func (h header) bytes() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, h) // It fails only for types of no fixed size.
	return data
}

// cursor reads an index in step with a walk.
type cursor struct {
	*decoder
	header header
	// next is the entry of the present directory that is read and not yet taken.
	next    entry
	hasNext bool
}

func openIndex(d *decoder) *cursor {
	c := &cursor{decoder: d}
	if d.err == nil {
		d.err = binary.Read(d.r, binary.LittleEndian, &c.header)
	}
	return c
}

func (c *cursor) peek() entry {
	if !c.hasNext {
		c.next, c.hasNext = c.entry(), true
	}
	return c.next
}

// take returns the present directory's next entry, or its end. What the entry holds must be read next.
func (c *cursor) take() entry {
	e := c.peek()
	c.hasNext = false
	return e
}

// seek takes the entry with a name, or returns the zero one. Those that come before it go to gone, which
// must read what they hold. With no name, it goes to the end of the directory and takes that.
func (c *cursor) seek(name string, gone func(entry) error) (entry, error) {
	for {
		next := c.peek()
		atEnd := next.kind == kindEnd
		switch {
		case c.err != nil:
			return entry{}, c.err
		case name != "" && (atEnd || next.name > name):
			return entry{}, nil
		case atEnd || next.name == name:
			return c.take(), nil
		}
		if err := gone(c.take()); err != nil {
			return entry{}, err
		}
	}
}

// blocks reads a file's blocks with one of look-ahead.
type blocks struct {
	from *decoder
	next block
}

// blocksOf starts on the blocks of an entry that was just taken. Anything but a file has none.
func (c *cursor) blocksOf(e entry) blocks {
	if e.kind != kindFile {
		return blocks{next: block{number: noBlock}}
	}
	return blocks{c.decoder, c.block()}
}

// before takes the next block, if its number is below a limit.
func (b *blocks) before(limit int64) (block, bool) {
	taken := b.next
	if taken.number >= limit {
		return block{}, false
	}
	b.next = b.from.block()
	return taken, true
}

// skip passes over the blocks below a limit, and returns the room that they take.
func (b *blocks) skip(limit int64) (room int64) {
	for old, more := b.before(limit); more; old, more = b.before(limit) {
		room += old.room()
	}
	return room
}

package copier

import (
	"errors"

	"golang.org/x/sys/unix"
)

// file sends a regular file, or that it is the same.
func (p *sending) file(dir int, e entry, st *unix.Statx_t, old entry) error {
	if p.same(e, old) {
		if p.FindWriters {
			p.writers.add(e.name)
		}
		return p.sameFile(st, old)
	}
	moment := stampClock()
	fd, opened, err := p.mount.open(dir, e.name, unix.O_RDONLY)
	if errors.Is(err, unix.EWOULDBLOCK) {
		// The pod holds a write lease.
		p.noteWriter(e.name)
		return errOmitted
	} else if replaced(err) {
		return errOmitted
	} else if err != nil {
		return err
	}
	defer drop(fd)
	if kindOf(&opened) != kindFile || opened.Ino != st.Ino {
		return errOmitted
	}
	// The stamp was read first. Whoever writes after this answer has to open the file, and moves the stamp.
	writer, err := hasWriter(fd)
	if err != nil {
		return err
	}
	if writer {
		p.noteWriter(e.name)
	}
	if e = p.describe(e.name, &opened, moment); p.same(e, old) {
		return p.sameFile(&opened, old)
	}
	// A reflink waits for the writes under way, and cleans every mapped page, so a writer's next one is stamped.
	_, unshared := p.unshared[opened.Ino]
	cloned := p.Clones != nil && e.size > blockSize && !unshared
	e.settled = e.settled && (cloned || !writer) && p.stampsWrites
	a, err := inode{fd: fd}.attributes(&opened, p.scratch)
	if err != nil {
		return err
	}
	if cloned {
		err = p.clone(fd, e, &opened, old)
	} else {
		err = p.content(fd, e, &opened, old)
	}
	p.out.attributes(a)
	return err
}

func (p *sending) sameFile(st *unix.Statx_t, old entry) error {
	p.announce(old, old, treatment{same: true, linked: p.link(st)})
	held := p.index.blocksOf(old)
	p.Progress.Covered.Add(held.skip(noBlock))
	return p.index.err
}

func (p *sending) clone(fd int, e entry, st *unix.Statx_t, old entry) error {
	p.announce(e, old, treatment{cloned: true, linked: p.link(st)})
	held := p.index.blocksOf(old)
	held.skip(noBlock)
	if !old.settled {
		// With no checksums, nothing shows that it is as it was.
		p.summary.Changed++
	}
	if err := p.out.flush(); err != nil {
		return err
	}
	if refused, err := p.Clones.offer(p.ctx, fd); err != nil || !refused {
		p.Progress.Covered.Add(int64(st.Blocks) * 512)
		return err
	}
	// Later passes compare it as any other file. The receiver has nothing of it now.
	p.unshared[st.Ino] = struct{}{}
	s, none := newSource(fd, st), p.index.blocksOf(entry{})
	defer s.close()
	defer p.out.end()
	return p.compare(s, span{0, maxSize}, &none)
}

// content sends the blocks that differ. With a shadow it reads that, which holds still.
func (p *sending) content(fd int, e entry, st *unix.Statx_t, old entry) error {
	earlier := p.shadows.take(old.shadow)
	if earlier >= 0 {
		defer drop(earlier)
	}
	var shadow int
	if e.shadow, shadow = p.shadows.cast(fd, st); shadow >= 0 {
		defer drop(shadow)
		fd = shadow
	}
	p.announce(e, old, treatment{linked: p.link(st)})
	s := newSource(fd, st)
	defer s.close()
	held := p.index.blocksOf(old)
	compare := func(part span) error { return p.compare(s, part, &held) }
	var err error
	if earlier >= 0 && shadow >= 0 && p.index.header.Complete {
		err = differences(earlier, shadow, min(old.size, e.size), compare)
	} else {
		err = compare(span{0, maxSize})
	}
	p.out.end()
	return errors.Join(err, p.index.err)
}

// compare reads a part of a file, and sends each block that the receiver lacks or must empty.
func (p *sending) compare(s *source, part span, held *blocks) error {
	p.Progress.Covered.Add(held.skip(part.start / blockSize))
	emptied := func(limit int64) {
		for old, more := held.before(limit); more; old, more = held.before(limit) {
			// The receiver cuts off what lies beyond the new size by itself.
			if p.summary.Changed++; old.number*blockSize < s.size {
				p.out.block(block{number: old.number})
			}
		}
	}
	err := p.reader.each(s, part, func(b block, data []byte) error {
		emptied(b.number)
		p.Progress.Covered.Add(b.room())
		p.Progress.Steps.Add(1)
		if old, _ := held.before(b.number + 1); old == b {
			return broken(p.ctx.Err())
		}
		return p.block(b, data)
	})
	if err == nil {
		emptied(part.end / blockSize)
	}
	return err
}

func (p *sending) block(b block, data []byte) error {
	if p.limit != nil {
		if err := p.limit.WaitN(p.ctx, len(data)); err != nil {
			return broken(err)
		}
	}
	p.summary.Changed++
	p.Progress.Sent.Add(int64(len(data)))
	p.out.block(b)
	p.out.raw(data)
	return p.out.err
}

package copier

// skip reads past a new entry that has no room, and all that is in it. The pass can then go on to the deletions
// that may make room. The index lacks the entry, so the next pass sends it again.
func (p *receiving) skip(e entry, t treatment, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	p.in.require(!t.same && (!t.cloned || p.Clones != nil), "a new entry is the same, or a reflink from another node")
	switch {
	case p.in.err != nil, e.kind == kindLink:
		return p.in.err
	case e.kind == kindDirectory:
		for inner := p.in.entry(); inner.kind != kindEnd; inner = p.in.entry() {
			if err := p.skip(inner, p.in.treatment(), depth+1); err != nil {
				return err
			}
		}
	case e.kind == kindFile && t.cloned:
		if err := p.Clones.decline(p.ctx); err != nil {
			return err
		}
	case e.kind == kindFile:
		for b := p.in.block(); b.number != noBlock; b = p.in.block() {
			p.in.raw(p.buffer[:b.length(e.size)])
		}
	default:
		p.in.text(maxLinkTarget)
	}
	p.in.attributes()
	return p.in.err
}

// leadsToSkipped reports whether an entry is a further name for an inode that this pass has left out.
func (p *receiving) leadsToSkipped(e entry) bool {
	if e.kind != kindLink || p.short == nil {
		return false
	}
	_, err := stat(p.links, linkName(e))
	return replaced(err)
}

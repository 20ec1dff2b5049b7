package copier

import (
	"crypto/rand"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// surveyor makes an index by reading the copy. That is how a copy goes on after a pass was cut short.
type surveyor struct {
	*receiver
	lister *lister
	reader *reader
	index  *encoder
	header header
	linked map[uint64]struct{}
}

// survey returns an index that has no name, since nothing that it describes is known to be synced.
func (r *receiver) survey() (*os.File, error) {
	file, err := r.scratchFile(draftName, unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC)
	if err != nil {
		return nil, err
	}
	if err = unix.Unlinkat(r.scratch, draftName, 0); err == nil {
		err = r.surveyInto(file)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (r *receiver) surveyInto(file *os.File) (err error) {
	s := surveyor{receiver: r, lister: newLister(), index: newEncoder(file), linked: map[uint64]struct{}{}}
	if s.reader, err = newReader(); err != nil {
		return err
	}
	defer s.reader.close()
	_, _ = rand.Read(s.header.Key[:]) // Documented never to fail.
	if s.reader.summer, err = newSummer(s.header.Key); err != nil {
		return err
	}
	s.index.raw(s.header.bytes())
	s.index.entry(entry{kind: kindDirectory, name: topName})
	if err := errors.Join(s.directory(r.tree), s.index.flush()); err != nil {
		return err
	}
	_, err = file.WriteAt(s.header.bytes(), 0)
	return err
}

func (s *surveyor) directory(fd int) error {
	defer s.index.end()
	return s.lister.each(fd, func(names []string) error {
		for _, name := range names {
			if err := at(name, s.child(fd, name)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *surveyor) child(dir int, name string) error {
	st, err := stat(dir, name)
	if err != nil {
		return err
	}
	e := entryOf(name, &st)
	e.stamp = stamp{}
	if _, seen := s.linked[st.Ino]; seen || e.kind == kindEnd {
		// What the copier does not make, it can still remove.
		e.kind = kindLink
	} else if st.Nlink > 1 && e.kind != kindDirectory {
		s.linked[st.Ino] = struct{}{}
	}
	if s.index.entry(e); e.kind != kindDirectory && e.kind != kindFile {
		return s.step()
	}
	fd, _, err := s.mount.open(dir, name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer drop(fd)
	if e.kind == kindDirectory {
		return s.directory(fd)
	}
	defer s.index.end()
	file := newSource(fd, &st)
	defer file.close()
	return s.reader.each(file, span{0, maxSize}, func(b block, _ []byte) error {
		s.header.Used += b.room()
		s.index.block(b)
		return s.step()
	})
}

func (s *surveyor) step() error {
	s.Progress.Steps.Add(1)
	return broken(s.ctx.Err())
}

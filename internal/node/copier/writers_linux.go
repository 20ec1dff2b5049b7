package copier

import (
	"cmp"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// searchBatch is enough names to pay for a goroutine.
const searchBatch = 50

// writerSearch asks of a directory's unchanged files whether they are open for writing, beside the pass.
type writerSearch struct {
	dir     int
	pending []string
	done    errgroup.Group
	mu      sync.Mutex
	found   string
}

func newWriterSearch(dir int) *writerSearch {
	w := &writerSearch{dir: dir}
	w.done.SetLimit(3)
	return w
}

func (w *writerSearch) add(name string) {
	if w.pending = append(w.pending, name); len(w.pending) < searchBatch {
		return
	}
	batch := w.pending
	w.pending = nil
	w.done.Go(func() error { return w.ask(batch) })
}

func (w *writerSearch) ask(names []string) error {
	found, err := firstWithWriter(w.dir, names)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.found = cmp.Or(w.found, found)
	return err
}

// end names a file that has a writer, if one has. It must be called before the directory is closed.
func (w *writerSearch) end() (string, error) {
	err := cmp.Or(w.ask(w.pending), w.done.Wait())
	return w.found, err
}

func firstWithWriter(dir int, names []string) (string, error) {
	for _, name := range names {
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|openFlags, 0)
		if errors.Is(err, unix.EWOULDBLOCK) || replaced(err) {
			// Someone holds a write lease on it, or is at work in the directory.
			return name, nil
		} else if err != nil {
			return "", at(name, err)
		}
		// Closing gives the lease back.
		writer, err := takeLease(fd)
		if drop(fd); writer || err != nil {
			return name, at(name, err)
		}
	}
	return "", nil
}

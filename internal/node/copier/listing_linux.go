package copier

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// listingBudget is the memory for one directory's names. Each large one within a large one gets half.
	listingBudget = 12 << 20
	leastBudget   = 16 << 10
	// nameOverhead is what a name costs beyond its bytes.
	nameOverhead = 24
)

// lister reads directories in the order of their names. One whose names exceed the budget is read
// several times, each time for the first of the names that are left.
type lister struct {
	budget int
	buffer []byte
}

func newLister() *lister { return &lister{budget: listingBudget, buffer: make([]byte, 64<<10)} }

// each gives a directory's names to visit, in sorted batches.
func (l *lister) each(dir int, visit func(names []string) error) error {
	budget := l.budget
	defer func() { l.budget = budget }()
	for after, more := "", true; more; {
		names, cut, err := l.first(dir, after, budget)
		if err != nil || len(names) == 0 {
			return err
		}
		l.budget = max(budget-cost(names)/2, leastBudget)
		if err := visit(names); err != nil {
			return err
		}
		after, more = names[len(names)-1], cut
	}
	return nil
}

func cost(names []string) int {
	total := len(names) * nameOverhead
	for _, name := range names {
		total += len(name)
	}
	return total
}

// first returns the first names after one, and whether any were left out.
func (l *lister) first(dir int, after string, budget int) (names []string, cut bool, err error) {
	if _, err := unix.Seek(dir, 0, io.SeekStart); err != nil {
		return nil, false, os.NewSyscallError("lseek", err)
	}
	var read []string
	var below string
	for spent := 0; ; {
		n, err := unix.Getdents(dir, l.buffer)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, false, os.NewSyscallError("getdents", err)
		}
		if n <= 0 {
			break
		}
		_, _, read = unix.ParseDirent(l.buffer[:n], -1, read[:0])
		for _, name := range read {
			if name <= after || (below != "" && name >= below) {
				continue
			}
			names, spent = append(names, name), spent+len(name)+nameOverhead
			if spent > budget {
				slices.Sort(names)
				keep := len(names) * 3 / 4
				below = names[keep]
				names = slices.Delete(names, keep, len(names))
				spent = cost(names)
			}
		}
	}
	slices.Sort(names)
	// A name that is removed and made again during the reading can come twice.
	return slices.Compact(names), below != "", nil
}

package move

import (
	"cmp"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	berth "berth.dev/berth/api/v1alpha1"
)

// line lets the moves that have not begun choose their targets one at a time, so that each sees those before it,
// and in the order of their arrival. A move that waits for anything else holds up no other.
type line struct {
	mu     sync.Mutex
	places map[types.UID]*place
	// choosing is the move that is choosing its target now.
	choosing types.UID
}

type place struct {
	uid     types.UID
	created time.Time
	// version orders the moves of one second.
	version string
	// node is where it waits for nothing but its turn, and ready says that it has one.
	node  string
	ready bool
}

func (p *place) compare(other *place) int {
	// The API server's own versions are well formed.
	byVersion, _ := resourceversion.CompareResourceVersion(p.version, other.version)
	return cmp.Or(p.created.Compare(other.created), byVersion)
}

// placeOf is an operation's place, which it keeps until it begins or ends. The lock must be held.
func (l *line) placeOf(op *berth.VolumeOperation) *place {
	if l.places[op.UID] == nil {
		l.places[op.UID] = &place{uid: op.UID, created: op.CreationTimestamp.Time, version: op.ResourceVersion}
	}
	return l.places[op.UID]
}

// first finds the earliest place that passes a test, or returns nil. The lock must be held.
func (l *line) first(test func(*place) bool) (found *place) {
	for _, p := range l.places {
		if test(p) && (found == nil || p.compare(found) < 0) {
			found = p
		}
	}
	return found
}

// ahead counts the earlier moves that wait for a turn at a node.
func (l *line) ahead(op *berth.VolumeOperation, node string) (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.placeOf(op)
	for _, p := range l.places {
		if p.node == node && p.compare(own) < 0 {
			count++
		}
	}
	return count
}

// choose reports whether a move that has a turn at a node may choose its target now.
func (l *line) choose(op *berth.VolumeOperation, node string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.placeOf(op)
	own.node, own.ready = node, true
	if l.choosing == "" && l.first(isReady) == own {
		l.choosing = op.UID
	}
	return l.choosing == op.UID
}

func isReady(p *place) bool { return p.ready }

// stepBack notes that a move waits for a turn at a node, or with "" for something else. If it has begun or ended, it
// leaves the line. It returns the moves that may go on because of this.
func (l *line) stepBack(uid types.UID, node string, leaves bool) (wake []types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.places[uid]
	if own == nil {
		return nil
	}
	before := *own
	own.node, own.ready = node, false
	if leaves {
		delete(l.places, uid)
	}
	if l.choosing == uid {
		l.choosing = ""
	}
	if next := l.first(isReady); next != nil && before.ready {
		wake = append(wake, next.uid)
	}
	if before.node != "" && (leaves || before.node != node) {
		wake = append(wake, l.nextAt(before.node)...)
	}
	return wake
}

// waitingAt names the move that gets a node's next turn, if there is one.
func (l *line) waitingAt(node string) []types.UID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.nextAt(node)
}

func (l *line) nextAt(node string) []types.UID {
	if next := l.first(func(p *place) bool { return p.node == node && !p.ready }); next != nil {
		return []types.UID{next.uid}
	}
	return nil
}

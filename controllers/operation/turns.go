package operation

import (
	"sync"

	"k8s.io/utils/keymutex"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
)

// turns keeps operations that could race from taking steps at once, and lets the others.
type turns struct {
	all   sync.RWMutex
	nodes keymutex.KeyMutex
}

func newTurns() *turns { return &turns{nodes: keymutex.NewHashed(16 * workers)} }

// take waits for an operation's turn. A restore is alone, since two from different nodes can want one claim.
func (t *turns) take(spec *berth.VolumeOperationSpec) (end func()) {
	nodes := operation.Nodes(spec)
	if spec.Restore != nil || len(nodes) != 1 {
		t.all.Lock()
		return t.all.Unlock
	}
	t.all.RLock()
	t.nodes.LockKey(nodes[0])
	return func() {
		_ = t.nodes.UnlockKey(nodes[0]) // It never fails.
		t.all.RUnlock()
	}
}

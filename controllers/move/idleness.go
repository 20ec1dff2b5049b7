package move

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/move"
)

// idleness times how long each move's agents have reported no progress. It starts again with the manager.
type idleness struct {
	mu   sync.Mutex
	last map[types.UID]sign
}

type sign struct {
	progress string
	since    time.Time
}

func (i *idleness) of(w *move.World, now time.Time) time.Duration {
	i.mu.Lock()
	defer i.mu.Unlock()
	if w.Operation == nil || w.Operation.Status.CompletionTime != nil {
		delete(i.last, w.UID)
		return 0
	}
	var steps int64
	records := 0
	for _, m := range w.Fleet {
		for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
			if c := m.Report(r.ID).Copy; r.Move != nil && r.Move.Operation == w.UID && c != nil {
				steps, records = steps+c.Steps, records+1
			}
		}
	}
	if progress := fmt.Sprint(records, steps); i.last[w.UID].progress != progress {
		i.last[w.UID] = sign{progress, now}
	}
	return now.Sub(i.last[w.UID].since)
}

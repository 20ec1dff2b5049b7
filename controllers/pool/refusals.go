package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	berth "berth.dev/berth/api/v1alpha1"
)

// refused reports whether the API server answered a write with a no that trying again may not mend.
func refused(err error) bool {
	var status apierrors.APIStatus
	lostRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
	busy := apierrors.IsTooManyRequests(err) || apierrors.IsServerTimeout(err)
	return errors.As(err, &status) && !lostRace && !busy
}

// Refusals carries to the pools' status what the API server refuses of other controllers' writes for them.
type Refusals struct {
	changes chan event.GenericEvent

	mu sync.Mutex
	// capacity is by node and then pool, and ledgers by node.
	capacity map[string]map[string]string
	ledgers  map[string]string
}

// NewRefusals returns an empty record.
func NewRefusals() *Refusals {
	return &Refusals{
		changes:  make(chan event.GenericEvent, 1),
		capacity: map[string]map[string]string{},
		ledgers:  map[string]string{},
	}
}

// OfCapacity records how the writes of a node's CSIStorageCapacities went, by pool.
func (r *Refusals) OfCapacity(node string, outcomes map[string]error) {
	now := map[string]string{}
	for pool, err := range outcomes {
		if refused(err) {
			now[pool] = fmt.Sprintf("writing the CSIStorageCapacity of %s: %v", node, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if maps.Equal(now, r.capacity[node]) {
		return
	}
	r.capacity[node] = now
	if len(now) == 0 {
		delete(r.capacity, node)
	}
	r.notify()
}

func (r *Refusals) ofLedger(object client.Object, err error) error {
	if _, isLedger := object.(*berth.DiskLedger); !isLedger {
		return err
	}
	node, now := object.GetName(), ""
	if refused(err) && !apierrors.IsNotFound(err) {
		now = fmt.Sprintf("writing the DiskLedger of %s: %v", node, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now == r.ledgers[node] {
		return err
	}
	r.ledgers[node] = now
	if now == "" {
		delete(r.ledgers, node)
	}
	r.notify()
	return err
}

// notify never blocks: one event that is still unread brings every pool up to date.
func (r *Refusals) notify() {
	select {
	case r.changes <- event.GenericEvent{Object: &berth.DiskPool{}}:
	default:
	}
}

// of returns the refusals of a pool's capacity, and those of all ledgers by node.
func (r *Refusals) of(pool string) (capacity []string, ledgers map[string]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, byPool := range r.capacity {
		if refusal := byPool[pool]; refusal != "" {
			capacity = append(capacity, refusal)
		}
	}
	return capacity, maps.Clone(r.ledgers)
}

// OfLedgers returns a client that records how its writes of ledgers went.
func (r *Refusals) OfLedgers(c client.Client) client.Client { return recordingClient{c, r} }

type recordingClient struct {
	client.Client
	refusals *Refusals
}

func (c recordingClient) Create(ctx context.Context, o client.Object, opts ...client.CreateOption) error {
	return c.refusals.ofLedger(o, c.Client.Create(ctx, o, opts...))
}

func (c recordingClient) Update(ctx context.Context, o client.Object, opts ...client.UpdateOption) error {
	return c.refusals.ofLedger(o, c.Client.Update(ctx, o, opts...))
}

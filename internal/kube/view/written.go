package view

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Written holds a controller's own last write of each object until the cache has it, which spares
// it updates that could only conflict.
type Written[T any, P interface {
	*T
	client.Object
}] struct {
	mu    sync.Mutex
	byKey map[client.ObjectKey]P
}

// Remember keeps an object as the API server returned it.
func (w *Written[T, P]) Remember(object P) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey == nil {
		w.byKey = map[client.ObjectKey]P{}
	}
	object.SetManagedFields(nil)
	w.byKey[client.ObjectKeyFromObject(object)] = object
}

// Newest returns the cached object, or the written one if that is later.
func (w *Written[T, P]) Newest(key client.ObjectKey, cached P) P {
	w.mu.Lock()
	defer w.mu.Unlock()
	if own := w.byKey[key]; own != nil && cached != nil {
		order, err := resourceversion.CompareResourceVersion(own.GetResourceVersion(), cached.GetResourceVersion())
		if err == nil && order > 0 {
			return own
		}
	}
	delete(w.byKey, key)
	return cached
}

package view

import (
	"context"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

type writtenKey struct {
	kind reflect.Type
	client.ObjectKey
}

// Remember has Get, and lists of ledgers, give this version of an object until the cache has caught up. So the
// manager never decides from an object that lacks its own last write. The cache's indexes lag all the same.
// The object must be as the API server returned it, and not be changed afterwards.
func (v *View) Remember(object client.Object) {
	object.SetManagedFields(nil)
	v.written.Store(writtenKey{reflect.TypeOf(object), client.ObjectKeyFromObject(object)}, object)
}

// Get implements client.Reader.
func (v *View) Get(ctx context.Context, name client.ObjectKey, into client.Object, opts ...client.GetOption) error {
	key := writtenKey{reflect.TypeOf(into), name}
	// Before the cache is read: that may catch up just afterwards, and another reader then drop the write.
	own, remembered := v.written.Load(key)
	err := v.Reader.Get(ctx, name, into, opts...)
	switch {
	case !remembered:
	case err == nil && Later(own.(client.Object), into):
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(own).Elem())
	case err == nil, apierrors.IsNotFound(err):
		v.written.CompareAndDelete(key, own)
	}
	return err
}

// List implements client.Reader.
func (v *View) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	ledgers, ofLedgers := into.(*berth.DiskLedgerList)
	if !ofLedgers {
		return v.Reader.List(ctx, into, opts...)
	}
	own := map[string]*berth.DiskLedger{}
	for _, object := range v.written.Range {
		if l, isLedger := object.(*berth.DiskLedger); isLedger {
			own[l.Name] = l
		}
	}
	err := v.Reader.List(ctx, ledgers, opts...)
	for _, cached := range cluster.Pointers(ledgers.Items) {
		if l := own[cached.Name]; l != nil && Later(l, cached) {
			*cached = *l
		}
	}
	return err
}

// Later reports whether one version of an object was stored after another.
func Later(a, b client.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order > 0
}

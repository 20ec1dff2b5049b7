package snapshot

import (
	"context"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/snapshots"
)

// byHandle indexes ledgers and contents by the handles of the snapshots that they have.
const byHandle = "berth.handle"

func handlesOn(o client.Object) (handles []string) {
	l := o.(*berth.DiskLedger)
	for _, r := range cluster.Pointers(l.Spec.Reservations) {
		if r.Snapshot != nil {
			handles = append(handles, string(r.Snapshot.Handle))
		}
	}
	for _, v := range cluster.Pointers(l.Status.Volumes) {
		if v.Snapshot != nil {
			handles = append(handles, string(v.Snapshot.Handle))
		}
	}
	return handles
}

func indexLedgers(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &berth.DiskLedger{}, byHandle, handlesOn)
}

func indexContents(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &snapshots.Content{}, byHandle, func(o client.Object) []string {
		if handle := snapshots.Handle(o.(*snapshots.Content)); handle != "" {
			return []string{string(handle)}
		}
		return nil
	})
}

// holders names the nodes that have a copy of a snapshot.
func (s *shared) holders(ctx context.Context, handle berth.VolumeID) (nodes []string, err error) {
	var list berth.DiskLedgerList
	err = s.view.List(ctx, &list, client.MatchingFields{byHandle: string(handle)}, client.UnsafeDisableDeepCopy)
	for _, l := range cluster.Pointers(list.Items) {
		nodes = append(nodes, l.Name)
	}
	return nodes, err
}

// contents lists those that name a handle. The options may narrow the search.
func contents(
	ctx context.Context, from client.Reader, handle berth.VolumeID, options ...client.ListOption,
) (found []*snapshots.Content, err error) {
	var list snapshotv1.VolumeSnapshotContentList
	err = from.List(ctx, &list, append(options, client.UnsafeDisableDeepCopy)...)
	for _, c := range cluster.Pointers(list.Items) {
		if snapshots.Handle(c) == handle {
			found = append(found, c)
		}
	}
	return found, err
}

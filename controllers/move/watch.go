package move

import (
	"context"
	"errors"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

const (
	// byOperation indexes objects by the UIDs of the operations that they have a part in.
	byOperation = "berth.operation"
	// byMovedClaim indexes unfinished operations by their claims.
	byMovedClaim = "berth.moved-claim"
)

func operationsOf(object client.Object) (uids []string) {
	add := func(uid types.UID) {
		if uid != "" && !slices.Contains(uids, string(uid)) {
			uids = append(uids, string(uid))
		}
	}
	switch o := object.(type) {
	case *berth.VolumeOperation:
		if operation.Moves(&o.Spec) {
			add(o.UID)
		}
		if drain := metav1.GetControllerOf(o); drain != nil && drain.Kind == "VolumeOperation" {
			add(drain.UID)
		}
	case *berth.DiskLedger:
		for i := range o.Spec.Reservations {
			if m := o.Spec.Reservations[i].Move; m != nil {
				add(m.Operation)
			}
		}
	case *corev1.PersistentVolume:
		passage, _ := volumes.Leaving(o)
		add(passage.Operation)
	case *corev1.PersistentVolumeClaim:
		add(types.UID(o.Labels[berth.LabelMoving]))
	case *corev1.Pod:
		add(types.UID(o.Annotations[berth.AnnotationStoppedBy]))
	}
	return uids
}

func movedClaims(object client.Object) (names []string) {
	if op := object.(*berth.VolumeOperation); op.Status.Move != nil && !operation.Finished(op) {
		for _, v := range op.Status.Move.Volumes {
			names = append(names, v.Claim.String())
		}
	}
	return names
}

func markedKinds() []client.Object {
	return []client.Object{
		&berth.VolumeOperation{}, &berth.DiskLedger{},
		&corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}, &corev1.Pod{},
	}
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	err := indexer.IndexField(ctx, &berth.VolumeOperation{}, byMovedClaim, movedClaims)
	for _, kind := range markedKinds() {
		err = errors.Join(err, indexer.IndexField(ctx, kind, byOperation, operationsOf))
	}
	return err
}

func (r *reconciler) watch(b *builder.Builder) *builder.Builder {
	marked := view.AfterStartOr(func(o client.Object) bool { return len(operationsOf(o)) > 0 })
	for _, kind := range markedKinds() {
		b = b.Watches(kind, handler.EnqueueRequestsFromMapFunc(r.concerned), builder.WithPredicates(marked))
	}
	b = b.Watches(&batchv1.Job{}, handler.EnqueueRequestsFromMapFunc(r.underWay))
	itself := func(_ context.Context, uid types.UID) []reconcile.Request { return view.Keys(string(uid)) }
	b = b.WatchesRawSource(source.Channel(r.woken, handler.TypedEnqueueRequestsFromMapFunc(itself)))
	onNode := handler.EnqueueRequestsFromMapFunc(r.onNode)
	return b.Watches(&corev1.Node{}, onNode, builder.WithPredicates(view.AfterStart, view.NodeChanged))
}

// concerned requests the operations whose marks an object has, and those that move its claims.
func (r *reconciler) concerned(ctx context.Context, object client.Object) []reconcile.Request {
	uids := operationsOf(object)
	switch o := object.(type) {
	case *berth.DiskLedger:
		for _, uid := range r.line.waitingAt(o.Name) {
			uids = append(uids, string(uid))
		}
	case *corev1.Pod:
		for _, name := range claims.Of(o) {
			uids = append(uids, r.moving(ctx, o.Namespace, name)...)
		}
	case *corev1.PersistentVolumeClaim:
		uids = append(uids, r.moving(ctx, o.Namespace, o.Name)...)
	case *corev1.PersistentVolume:
		if ref := o.Spec.ClaimRef; ref != nil {
			uids = append(uids, r.moving(ctx, ref.Namespace, ref.Name)...)
		}
	}
	return view.Keys(uids...)
}

// moving finds the operations that move a claim. One that was deleted is found by the claim's label. The
// reads are of a synced cache, which does not fail.
func (r *reconciler) moving(ctx context.Context, namespace, claim string) (uids []string) {
	ops, _ := view.List[berth.VolumeOperation](ctx, r.View, client.MatchingFields{byMovedClaim: namespace + "/" + claim})
	for _, op := range ops {
		uids = append(uids, string(op.UID))
	}
	if c, _ := view.Find[corev1.PersistentVolumeClaim](ctx, r.View, namespace, claim); c != nil {
		uids = append(uids, operationsOf(c)...)
	}
	return uids
}

// underWay requests every move that is in a ledger, for an uninstall.
func (r *reconciler) underWay(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	for _, m := range r.View.Glance(ctx).Fleet() {
		requests = append(requests, r.concerned(ctx, m.Ledger)...)
	}
	return requests
}

func (r *reconciler) onNode(ctx context.Context, node client.Object) []reconcile.Request {
	if l, _ := view.Find[berth.DiskLedger](ctx, r.View, "", node.GetName()); l != nil {
		return r.concerned(ctx, l)
	}
	return nil
}

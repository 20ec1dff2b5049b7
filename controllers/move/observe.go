package move

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

// observation is an operation's world, and what only the controller needs of it.
type observation struct {
	route.World
	// from is the cache, or the API server itself.
	from client.Reader
	// started are a drain's moves.
	started []*berth.VolumeOperation
	// claims and pvs name all that the operation has a part in.
	claims sets.Set[client.ObjectKey]
	pvs    sets.Set[string]
	// namespaces are those whose pods a sample has, and widened counts the times that it has grown.
	namespaces sets.Set[string]
	widened    int
}

// marked selects from the cache the objects that the operation has a part in.
func (o *observation) marked() client.ListOption {
	return client.MatchingFields{byOperation: string(o.UID)}
}

// observe finds an operation's objects in the cache, and reads all but the pods from one reader.
func (r *reconciler) observe(ctx context.Context, from client.Reader, uid types.UID) (o *observation, err error) {
	o = &observation{
		World: route.World{UID: uid, Cluster: route.NewCluster(), Denied: transfer.Denials{}},
		from:  from, claims: sets.New[client.ObjectKey](), pvs: sets.New[string](),
	}
	o.Ahead = func(node string) int { return r.line.ahead(o.Operation, node) }
	if o.Pools, err = r.View.Pools(ctx); err != nil {
		return nil, err
	}
	if o.Uninstalling, err = r.View.Uninstalling(ctx); err != nil {
		return nil, err
	}
	if err := r.readOperation(ctx, o); err != nil {
		return nil, err
	}
	if op := o.Operation; op != nil && op.Spec.Drain != nil {
		return o, r.readNodes(ctx, o, []string{string(op.Spec.Drain.Node)})
	}
	nodes, err := r.findMarked(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := r.readNodes(ctx, o, nodes); err != nil {
		return nil, err
	}
	return o, errors.Join(r.readVolumes(ctx, o), r.readCachedPods(ctx, o))
}

func (r *reconciler) readOperation(ctx context.Context, o *observation) (err error) {
	ops, err := view.List[berth.VolumeOperation](ctx, r.View, o.marked())
	for _, op := range ops {
		if op.UID != o.UID {
			o.started = append(o.started, op)
		} else if o.Operation, err = view.Find[berth.VolumeOperation](ctx, o.from, "", op.Name); err != nil {
			return err
		}
	}
	if o.Operation != nil && o.Operation.UID != o.UID {
		o.Operation = nil
	}
	return err
}

// findMarked notes the claims and PersistentVolumes that name the operation, or that it names. It returns
// the nodes that may have its records.
func (r *reconciler) findMarked(ctx context.Context, o *observation) (nodes []string, err error) {
	ledgers, ledgersErr := view.List[berth.DiskLedger](ctx, r.View, o.marked())
	pvs, pvsErr := view.List[corev1.PersistentVolume](ctx, r.View, o.marked())
	claims, claimsErr := view.List[corev1.PersistentVolumeClaim](ctx, r.View, o.marked())
	for _, l := range ledgers {
		nodes = append(nodes, l.Name)
	}
	for _, pv := range pvs {
		passage, _ := volumes.Leaving(pv)
		nodes = append(nodes, passage.From.Node, passage.To.Node)
		o.pvs.Insert(pv.Name)
	}
	for _, c := range claims {
		o.claims.Insert(client.ObjectKeyFromObject(c))
	}
	if op := o.Operation; op != nil && op.Status.Move != nil {
		for _, v := range op.Status.Move.Volumes {
			nodes = append(nodes, v.From.Node, v.To.Node)
			o.claims.Insert(client.ObjectKey{Namespace: v.Claim.Namespace, Name: v.Claim.Name})
		}
	}
	if op := o.Operation; unstarted(op) && op.Spec.Move != nil {
		for _, name := range op.Spec.Move.Claims {
			o.claims.Insert(client.ObjectKey{Namespace: op.Spec.Move.Namespace, Name: name})
			nodes = append(nodes, r.nodeOfClaim(ctx, op.Spec.Move.Namespace, name)...)
		}
	}
	return nodes, errors.Join(ledgersErr, pvsErr, claimsErr)
}

// nodeOfClaim names the node of a claim's volume, if it has one. Reading a synced cache does not fail.
func (r *reconciler) nodeOfClaim(ctx context.Context, namespace, name string) []string {
	if c, _ := view.Find[corev1.PersistentVolumeClaim](ctx, r.View, namespace, name); c != nil {
		if v, _ := r.View.Volume(ctx, c); v.NodeName != "" {
			return []string{v.NodeName}
		}
	}
	return nil
}

// readNodes reads some nodes, and those at the other ends of the operation's records on them.
func (r *reconciler) readNodes(ctx context.Context, o *observation, nodes []string) error {
	for read := sets.New[string](); len(nodes) > 0; nodes = nodes[1:] {
		if read.Has(nodes[0]) {
			continue
		}
		read.Insert(nodes[0])
		m, err := r.readNode(ctx, o, nodes[0])
		if err != nil {
			return err
		}
		if m.Inventory != nil {
			o.Fleet = append(o.Fleet, m)
			nodes = append(nodes, o.noteRecords(m.Ledger)...)
		}
	}
	return nil
}

func (r *reconciler) readNode(ctx context.Context, o *observation, name string) (cluster.Machine, error) {
	m, err := r.View.Machine(ctx, name)
	if err != nil {
		return m, err
	}
	m.Inventory, err = view.New(o.from).Inventory(ctx, name)
	return m, err
}

func (o *observation) noteRecords(l *berth.DiskLedger) (nodes []string) {
	for _, res := range cluster.Pointers(l.Spec.Reservations) {
		if m := res.Move; m != nil && m.Operation == o.UID {
			nodes = append(nodes, m.From.Node, m.To.Node)
			o.claims.Insert(client.ObjectKey{Namespace: res.Claim.Namespace, Name: res.Claim.Name})
			if res.Fill != nil {
				nodes = append(nodes, res.Fill.From.Node)
			}
			if m.Saved != nil {
				o.pvs.Insert(m.Saved.Name)
			}
		}
	}
	return nodes
}

// readVolumes comes after the ledgers, so that no PersistentVolume is older than the records about it.
func (r *reconciler) readVolumes(ctx context.Context, o *observation) error {
	for key := range o.claims {
		c, err := view.Find[corev1.PersistentVolumeClaim](ctx, o.from, key.Namespace, key.Name)
		if err != nil {
			return err
		}
		if c != nil {
			o.Claims[c.UID] = c
			o.pvs.Insert(c.Spec.VolumeName)
		}
	}
	for name := range o.pvs.Delete("") {
		pv, err := view.Find[corev1.PersistentVolume](ctx, o.from, "", name)
		if err != nil {
			return err
		}
		if delete(o.PVs, name); pv != nil {
			o.PVs[name] = pv
		}
	}
	return nil
}

func (r *reconciler) readCachedPods(ctx context.Context, o *observation) (err error) {
	o.Pods, err = view.List[corev1.Pod](ctx, r.View, o.marked())
	for key := range o.claims {
		users, failed := r.View.Users(ctx, key.Namespace, key.Name)
		for _, pod := range users {
			if !slices.ContainsFunc(o.Pods, func(other *corev1.Pod) bool { return other.UID == pod.UID }) {
				o.Pods = append(o.Pods, pod)
			}
		}
		err = errors.Join(err, failed)
	}
	return err
}

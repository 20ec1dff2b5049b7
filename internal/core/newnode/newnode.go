// Package newnode decides when to ask an autoscaler for a node. No autoscaler knows what disks a node will
// have, so Berth asks with a placeholder: a pod with no claims, which only a new node of the right kind can take.
package newnode

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/pools"
)

// trial is how long a node that has joined has to be of use, before another is asked for.
const trial = 15 * time.Minute

// Need is a pod that no node takes, and that has no volume yet. A task's pod may not exist.
type Need struct {
	// Owner is the task or the pod, in the namespace of Pod.
	Owner   metav1.OwnerReference
	Pod     *corev1.Pod
	Volumes []placement.Volume
	Classes []*storagev1.StorageClass
	// SeenByKarpenter says that the pod lacks only what Karpenter adds nodes for anyway.
	SeenByKarpenter bool
}

// World is what a decision rests on.
type World struct {
	Pools map[string]cluster.Pool
	Fleet []cluster.Machine
	Nodes []*corev1.Node
	// Namespace is Berth's own.
	Namespace string
}

// Decide returns the placeholder that should exist for a need, or nil.
func Decide(w *World, need *Need, now time.Time) *corev1.Pod {
	for _, kind := range w.kinds(need) {
		if _, err := placement.Place(w.imagine(kind), need.Volumes); err != nil {
			continue
		}
		onTrial := func(node *corev1.Node) bool { return w.onTrial(node, need, now) }
		present := w.like(kind)
		if slices.ContainsFunc(present, onTrial) || (need.SeenByKarpenter && kind.Autoscaler == berth.AutoscalerKarpenter) {
			return nil
		}
		return placeholder(need, kind, present, w.Namespace)
	}
	return nil
}

// kinds lists the new nodes of the need's pools that its pod's node selector does not rule out.
func (w *World) kinds(need *Need) (kinds []berth.NewNode) {
	for _, v := range need.Volumes {
		if pool, exists := w.Pools[v.Pool]; exists {
			kinds = append(kinds, pool.Spec.NewNodes...)
		}
	}
	return slices.DeleteFunc(kinds, func(kind berth.NewNode) bool {
		return labels.Conflicts(kind.Labels, need.Pod.Spec.NodeSelector)
	})
}

// imagine gives a new node the disks that any pool expects under the same labels.
func (w *World) imagine(kind berth.NewNode) *placement.Node {
	node := &placement.Node{Name: "a new node", Slots: berth.MaxVolumesPerNode}
	for _, name := range slices.Sorted(maps.Keys(w.Pools)) {
		pool := w.Pools[name]
		i := slices.IndexFunc(pool.Spec.NewNodes, func(n berth.NewNode) bool { return maps.Equal(n.Labels, kind.Labels) })
		if i < 0 || pool.Closed() != "" {
			continue
		}
		for _, disk := range pool.Spec.NewNodes[i].Disks {
			if rule := pools.RuleFor(pool.DiskPool, kind.Labels, string(disk.Path)); rule != nil {
				add(node, rule, disk)
			}
		}
	}
	return node
}

func add(node *placement.Node, rule *berth.LedgerRule, disk berth.NewDisk) {
	bytes := new(disk.Capacity.DeepCopy()).Value()
	room := placement.Room{Firm: bytes, Revocable: bytes}
	node.Disks = append(node.Disks, placement.Disk{
		ID: string(disk.Path), Path: string(disk.Path), Pool: rule.Pool, Type: rule.Type, Capacity: bytes, Room: room,
		Labels: labels.Merge(rule.Labels, labels.Set{berth.LabelType: string(rule.Type)}), Filesystem: len(node.Filesystems),
	})
	node.Filesystems = append(node.Filesystems, placement.Filesystem{Capacity: bytes, Room: room})
}

func (w *World) like(kind berth.NewNode) []*corev1.Node {
	selector := labels.SelectorFromValidatedSet(kind.Labels)
	return slices.DeleteFunc(slices.Clone(w.Nodes), func(node *corev1.Node) bool {
		return !selector.Matches(labels.Set(node.Labels))
	})
}

// onTrial reports whether a node is new and has no volume. Either its disks are about to be found, or they
// are not what the pool says, and then one more such node would not help.
func (w *World) onTrial(node *corev1.Node, need *Need, now time.Time) bool {
	used := slices.ContainsFunc(w.Fleet, func(m cluster.Machine) bool {
		return m.Node.Name == node.Name && len(m.Ledger.Spec.Reservations) > 0
	})
	suits := cluster.FilterFor(&need.Pod.Spec).Within(need.Classes...).Selects(node)
	return now.Sub(node.CreationTimestamp.Time) < trial && suits && !used
}

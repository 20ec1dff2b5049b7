// Package cluster holds the cluster as decisions see it: machines, pools, what stands behind a claim,
// and what a pod asks for. The objects may be a cache's own memory: copy one before changing it.
package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/inventory"
)

// Pointers addresses a list's items.
func Pointers[T any](items []T) []*T {
	out := make([]*T, len(items))
	for i := range items {
		out[i] = &items[i]
	}
	return out
}

// Machine is a node's ledger with its Node, which is nil if that is gone.
type Machine struct {
	*inventory.Inventory
	Object *corev1.Node
	// AgentDown says that the node is ready and its agent is not, so the ledger's status may be old.
	AgentDown bool
	// NoAgent says instead that the node is given no agent, and that none has ever reported from there.
	NoAgent bool
}

// Find gives a node of a fleet. It has no inventory if the node has no ledger that can be relied on.
func Find(fleet []Machine, node string) Machine {
	for _, m := range fleet {
		if m.Node.Name == node && m.Ledger.Authentic() {
			return m
		}
	}
	return Machine{}
}

// Claims are by UID.
type Claims map[types.UID]*corev1.PersistentVolumeClaim

// Named finds one, or returns nil.
func (all Claims) Named(namespace, name string) *corev1.PersistentVolumeClaim {
	for _, c := range all {
		if c.Namespace == namespace && c.Name == name {
			return c
		}
	}
	return nil
}

// Volume is what stands behind a claim. Each part is nil while there is none.
type Volume struct {
	Claim *corev1.PersistentVolumeClaim
	PV    *corev1.PersistentVolume
	// NodeName is where its data is or is being made.
	NodeName string
	Machine
	Reservation *berth.Reservation
	// Hindrance says why a claim gets no reservation on any node: it is a clone that cannot be filled, or its
	// namespace has too much trash.
	Hindrance *berth.Cause
}

// InReach reports whether a volume that the node's ledger has may still be there: the node is ready,
// and its agent has not found the disk or the volume missing.
func (m Machine) InReach(id berth.VolumeID) bool {
	disk := m.Disk(m.DiskID(id))
	missing := disk != nil && disk.State == berth.DiskMissing
	return !NodeLost(m.Object) && !missing && m.Report(id).State != berth.VolumeLost
}

// DiskID names the disk that a volume is reserved or reported on.
func (m Machine) DiskID(id berth.VolumeID) string {
	if r := m.Reservation(id); r != nil {
		return r.Disk
	}
	return m.Report(id).Disk
}

// WithLedger returns a fleet in which one of the nodes has a later version of its ledger.
func WithLedger(fleet []Machine, later *berth.DiskLedger) []Machine {
	fleet = slices.Clone(fleet)
	for i, m := range fleet {
		if m.Ledger.Name == later.Name {
			fleet[i].Inventory = inventory.Of(later)
		}
	}
	return fleet
}

// ByName compares a machine with a node's name.
func ByName(m Machine, name string) int { return strings.Compare(m.Node.Name, name) }

// WithMachine changes a fleet that is in the order of names, so that it has a node as that has been read again.
func WithMachine(fleet []Machine, name string, m Machine) []Machine {
	switch i, found := slices.BinarySearchFunc(fleet, name, ByName); {
	case m.Inventory != nil && found:
		fleet[i] = m
	case m.Inventory != nil:
		fleet = slices.Insert(fleet, i, m)
	case found:
		fleet = slices.Delete(fleet, i, i+1)
	}
	return fleet
}

package route

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
)

// Automatic decides which operations a node's annotation and its volumes' growth call for. existing finds
// an operation by name.
func (c *Cluster) Automatic(
	m cluster.Machine, existing func(name string) *berth.VolumeOperation, o plan.Options,
) *plan.Plan {
	p := &plan.Plan{Alarm: plan.Alarm{Now: o.Now}}
	ensure := func(name string, spec berth.VolumeOperationSpec) {
		op := existing(name)
		if op == nil {
			op = &berth.VolumeOperation{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
			p.Do(plan.CreateOperation{Operation: op})
		} else if operation.Finished(op) && !operation.Succeeded(op) && p.Alarm.Due(retryAt(op, o.Timeouts)) {
			p.Do(plan.DeleteOperation{Operation: op})
		}
	}
	drain := fmt.Sprintf("drain-node-%.240s", m.Node.Name)
	if m.Object != nil && m.Object.Annotations[berth.AnnotationDrain] == "true" {
		ensure(drain, berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: berth.NodeName(m.Node.Name)}})
	} else if op := existing(drain); op != nil {
		p.Do(plan.DeleteOperation{Operation: op})
	}
	for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
		if c.outgrown(m, r) {
			ensure("grow-"+string(r.ID), berth.VolumeOperationSpec{Move: &berth.MoveOperation{
				Namespace: r.Claim.Namespace, Claims: []string{r.Claim.Name}, Volumes: []berth.VolumeID{r.ID}, Grow: true,
			}})
		}
	}
	return p
}

func retryAt(op *berth.VolumeOperation, t plan.Timeouts) time.Time {
	if op.Status.StartTime == nil {
		return op.Status.CompletionTime.Add(t.RetryRefused)
	}
	return op.Status.CompletionTime.Add(t.RetryAborted)
}

// outgrown reports whether a volume asks for more than its disk has, in a pool that moves such volumes.
func (c *Cluster) outgrown(m cluster.Machine, r *berth.Reservation) bool {
	pool, claim, disk := c.Pools[r.Pool], c.Claims[r.Claim.UID], m.Disk(r.Disk)
	if pool.DiskPool == nil || pool.Spec.Growth != berth.GrowthMove || claim == nil || disk == nil {
		return false
	}
	readable := m.Ledger.Scanned() && (disk.State == berth.DiskHealthy || disk.State == berth.DiskFull)
	if !readable || !r.Is(berth.RoleVolume) || r.Ephemeral || claims.Bytes(claim) <= r.Bytes {
		return false
	}
	_, err := m.Grow(r, claims.Bytes(claim))
	// What lacks an upgrade or a setting, and not room, is no cause to restart a pod.
	return err != nil && !m.AgentBehind() && !inventory.UncappedDataset(disk)
}

package ledger

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/placement"
)

// admit reserves each waiting pod's volumes, all or none. A pod that does not fit is left to the
// handback controller.
func (d *decider) admit() {
	var inv *inventory.Inventory
	for _, demand := range d.demands {
		// selected-node outlives the pod that it was written for, so the present pod is checked too.
		if demand.Refusal != nil || !demand.Chosen(d.name) || !eligible.For(&demand.Pod.Spec).Selects(d.node) {
			continue
		}
		if inv == nil {
			inv = inventory.Of(d.plan.ledger)
		}
		wanted := demand.On(inv)
		grants, err := placement.Place(inv.Node, wanted)
		if err != nil || len(grants) == 0 {
			continue
		}
		group := ""
		for _, g := range grants {
			r := d.reservation(demand, g, &inv.Node.Disks[g.Disk])
			if len(grants) > 1 && group == "" {
				group = string(r.ID)
			}
			r.Group = group
			d.spec.Reservations = append(d.spec.Reservations, r)
		}
		inv = nil
	}
}

func (d *decider) reservation(demand *cluster.Demand, g placement.Grant, disk *placement.Disk) berth.Reservation {
	c, v := demand.Claims[g.Volume], demand.Volumes[g.Volume]
	return berth.Reservation{
		ID: d.newID(), State: berth.Reserved, Since: d.now(), Pool: v.Pool, Disk: disk.ID, Path: disk.Path, Bytes: g.Bytes,
		Claim: claims.Ref(c), Owner: claims.Owner(demand.Pod, v.Name), ReclaimPolicy: d.pools[v.Pool].Spec.ReclaimPolicy,
		Ephemeral: claims.Ephemeral(demand.Pod, c), Revocable: v.Revocable,
	}
}

// resize brings a PersistentVolume and its claim's status up to the size granted.
type resize struct {
	pv    *corev1.PersistentVolume
	claim *corev1.PersistentVolumeClaim
	bytes int64
}

// grow admits larger requests on the volumes' own disks. It comes before admit, since a volume
// cannot go elsewhere and a new one can.
func (d *decider) grow() {
	for i := range d.spec.Reservations {
		r := &d.spec.Reservations[i]
		c, pv := d.claims[r.Claim.UID], d.own(r)
		if r.State != berth.Committed || r.Revoked || c == nil || pv == nil || c.Status.Phase != corev1.ClaimBound {
			continue
		}
		if want := claims.Bytes(c); want > r.Bytes {
			if granted, err := inventory.Of(d.plan.ledger).Grow(r, want); err == nil {
				r.Bytes = granted
				d.tellClaim(r, corev1.EventTypeNormal, berth.ReasonGrown, fmt.Sprintf("the volume has grown to %s", bytesize.Down(granted)))
			}
		}
		if min(pv.Spec.Capacity.Storage().Value(), c.Status.Capacity.Storage().Value()) < r.Bytes {
			d.resize = append(d.resize, resize{pv, c, r.Bytes})
		}
	}
}

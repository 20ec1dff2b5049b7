package task

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
)

func requested(v cluster.Volume) int64 { return claims.Bytes(v.Claim) }

func granted(v cluster.Volume) int64 {
	switch {
	case v.Reservation != nil:
		return v.Reservation.Bytes
	case v.PV != nil:
		return v.PV.Spec.Capacity.Storage().Value()
	default:
		return 0
	}
}

// grow raises a claim's request only when its disk has the room, because Kubernetes never lets a
// request go back to where it was. Until then the wish is in the task alone, and can be taken back.
func (d *decider) grow(in *instance) {
	for _, v := range d.inUse(in) {
		if unbound(v) || terminating(v) || v.Reservation == nil {
			continue
		}
		spec := d.volumeSpec(v.Claim.Labels[berth.LabelVolume])
		size := ptr.To(spec.Size.DeepCopy()).Value()
		block := func(reason, message string) {
			in.blocked = cmp.Or(in.blocked, &issue{reason, fmt.Sprintf("volume %q %s", spec.Name, message)})
		}
		switch _, err := v.Grow(v.Reservation, max(size, requested(v))); {
		case size < min(requested(v), granted(v)):
			in.unadmitted = true
			block(berth.ReasonShrinkRefused, fmt.Sprintf("cannot shrink to %s; write a size of at least %s again", bytesize.Down(size), bytesize.Up(min(requested(v), granted(v)))))
		case err != nil:
			in.unadmitted = true
			d.waiting = append(d.waiting, want{})
			block(berth.ReasonGrowing, fmt.Sprintf("cannot grow to %s: %v. It grows once that disk has the room; or write the old size again", bytesize.Up(size), err))
		case size > requested(v) || granted(v) < requested(v) || v.Claim.Status.Capacity.Storage().Value() < granted(v):
			if v.Claim.Status.Phase == corev1.ClaimBound {
				block(berth.ReasonGrowing, "is growing to "+bytesize.Up(size))
			}
			// One at a time on a node, so that two never count on the same room.
			if size > requested(v) && !d.growing[v.NodeName] && v.Claim.Status.Phase == corev1.ClaimBound {
				d.growing[v.NodeName] = true
				in.do(growClaim{v.Claim, spec.Size})
			}
		}
	}
}

package instance

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
)

// firstScan is how long a new pool has to find its disks, and any orphans on them, before it is used.
const firstScan = 30 * time.Second

// requests lists what a revision's volumes ask of the disks, given those that exist and are kept.
func (d *decider) requests(rev *Revision, kept []cluster.Volume) ([]placement.Volume, *berth.Cause) {
	var volumes []placement.Volume
	for _, spec := range d.spec.Volumes {
		if !rev.mounts(spec.Name) {
			continue
		}
		if i := slices.IndexFunc(kept, named(spec.Name)); i >= 0 && !unplaced(kept[i]) {
			if r := kept[i].Reservation; r != nil {
				volumes = append(volumes, placement.Volume{Name: spec.Name, On: r.Disk, SeparateFrom: spec.SeparateFrom})
			}
			continue
		}
		request, why := d.request(spec)
		if why != nil {
			return nil, berth.Because(why.Reason, "volume %q: %s", spec.Name, why.Message)
		}
		volumes = append(volumes, request)
	}
	if len(kept) == 0 {
		volumes = append(volumes, d.ephemeralRequests(rev, berth.MaxVolumesPerPod-len(volumes))...)
	}
	return volumes, nil
}

// request reads a volume from the very claim that would be made for it, once for all instances.
func (d *decider) request(spec berth.TaskVolume) (placement.Volume, *berth.Cause) {
	if request, known := d.room.requests[spec.Name]; known {
		return request, nil
	}
	var none placement.Volume
	pool, exists := d.Pools[spec.Pool]
	switch {
	case !exists:
		return none, berth.Because(berth.ReasonPoolNotFound,
			"there is no DiskPool %q; see kubectl get diskpools", spec.Pool)
	case pool.Closed() != "":
		return none, berth.Because(berth.ReasonPoolNotReady, "its pool %s", pool.Closed())
	case cluster.Handmade(pool.Class) && cluster.BindsAtOnce(pool.Class):
		return none, berth.Because(berth.ReasonPoolNotReady,
			"StorageClass %q binds at once, and a task needs WaitForFirstConsumer", spec.Pool)
	case pool.Discovering() && !d.Alarm.Due(pool.CreationTimestamp.Add(firstScan)):
		return none, berth.Because(berth.ReasonPoolNotReady, "pool %q is still finding its disks", spec.Pool)
	}
	claim := claims.New(d.Task.Namespace, claims.Instance{Task: d.Task.Name}, spec)
	request, err := pool.Request(claim, spec.Name)
	if err = cmp.Or(err, claims.CheckMetadata(spec.ClaimMetadata)); err != nil {
		return none, &berth.Cause{Reason: berth.ReasonInvalidSpec, Message: err.Error()}
	}
	d.room.requests[spec.Name] = request
	return request, nil
}

// ephemeralRequests lists the template's generic ephemeral volumes that come from a pool, since they
// must fit beside the task's own. One that cannot be read is refused on its claim, with an event.
func (d *decider) ephemeralRequests(rev *Revision, most int) (volumes []placement.Volume) {
	for _, v := range rev.Template.Spec.Volumes {
		if v.Ephemeral == nil || v.Ephemeral.VolumeClaimTemplate == nil || len(volumes) >= most {
			continue
		}
		template := v.Ephemeral.VolumeClaimTemplate
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pool, exists := cluster.PoolOf(d.Pools, claim)
		if !exists || pool.Closed() != "" {
			continue
		}
		if request, err := pool.Request(claim, v.Name); err == nil {
			volumes = append(volumes, request)
		}
	}
	return volumes
}

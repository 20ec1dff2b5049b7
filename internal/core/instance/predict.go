package instance

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/plan"
)

// Prediction is how a task's instances that lack volumes would fare now, CPU and memory aside.
type Prediction struct {
	// Fitting counts those that would get them.
	Fitting int
	// Later counts those that parallelism lets run in the room that others give back.
	Later int
	// Refusal, if set, is why the instance with that Index would be the first to wait.
	Refusal *berth.Cause
	Index   int32
	// Volumes and Nodes are what the last instance that was tried asked for, and had to choose from.
	Volumes []placement.Volume
	Nodes   []*placement.Node
}

// supposing starts a decision on a copy of the world, with the spec as its only revision.
func supposing(w *World, now time.Time) (*decider, *Revision) {
	own, rev := *w, RevisionOf(w.Task)
	rev.Name = "supposed"
	own.Fleet, own.Revisions, own.Current = slices.Clone(w.Fleet), map[string]*Revision{rev.Name: rev}, rev.Name
	return newDecider(&own, now), rev
}

// Predict runs the controller's own admission on a task, which need not exist.
func Predict(w *World, now time.Time) (p Prediction) {
	if why := w.Task.Unreadable; why != "" {
		return Prediction{Refusal: &berth.Cause{Reason: berth.ReasonInvalidSpec, Message: why}}
	}
	d, rev := supposing(w, now)
	// Room comes back only if instances that succeed give it up.
	reuses := d.spec.Parallelism != nil && d.spec.Retention.WhenSucceeded == berth.Delete
	running := 0
	for _, in := range d.instances {
		if unfinished(in) && len(d.missing(in, rev)) == 0 {
			running++
		}
	}
	for _, in := range d.instances {
		if !unfinished(in) || len(d.missing(in, rev)) == 0 {
			continue
		}
		if reuses && running+p.Fitting >= int(*d.spec.Parallelism) {
			p.Later++
			continue
		}
		f := d.search(in, rev, in.used, nil)
		p.Index, p.Volumes, p.Nodes = in.Index, f.want.volumes, nil
		if f.want.filter != nil {
			p.Nodes = d.candidates(&f.want, nil)
		}
		p.Refusal = cmp.Or(in.renamed, d.orphanOf(in, rev), f.refusal)
		if p.Refusal != nil {
			return p
		}
		p.Fitting++
		d.suppose(in, f)
	}
	return p
}

// Requests lists what a new instance asks of the disks. It is empty if that cannot be said.
func Requests(t *berth.StatefulTask, pools map[string]cluster.Pool, now time.Time) []placement.Volume {
	d, rev := supposing(&World{Task: t, Pools: pools}, now)
	volumes, _ := d.requests(rev, nil)
	return volumes
}

// suppose puts an instance on the first node that fits.
func (d *decider) suppose(in *instance, f *fit) {
	in.Node = f.nodes[0].Name
	d.bookOn(&f.want, 1, f.nodes[:1])
	if booked := d.room.booked[in.Node]; booked != nil {
		i, _ := slices.BinarySearchFunc(d.Fleet, in.Node, cluster.ByName)
		inv := *d.Fleet[i].Inventory
		inv.Node, d.Fleet[i].Inventory = booked, &inv
	}
}

// Forfeit is a claim that a replacement would give up.
type Forfeit struct {
	Claim *corev1.PersistentVolumeClaim
	// Request is the value of berth.AnnotationReplace that asks for it.
	Request string
	// Cause is the release that would follow; empty if the claim is retained.
	Cause berth.ReleaseCause
}

// PredictReplacement lists all that replacing one volume of an instance would give up, or all of them
// if volume is empty. It also says why the replacement would have to wait, if the world has the fleet.
func PredictReplacement(w *World, index int32, volume string, now time.Time) ([]Forfeit, *berth.Cause) {
	d, _ := supposing(w, now)
	i := slices.IndexFunc(d.instances, func(in *instance) bool { return in.Index == index })
	if i < 0 {
		return nil, nil
	}
	in := d.instances[i]
	old := in.used
	if volume != "" {
		old = only(in.claims(), named(volume))
	}
	orders := d.ordersFor(in, requesting(old, "true"), replacementAsked, in.nextIncarnation())
	if d.Has&plan.ReadFleet == 0 || len(old) == 0 {
		return forfeits(orders), nil
	}
	why := d.fitReplacement(in, old, orders).refusal
	others := except(in.used, old)
	if why != nil && len(others) > 0 && d.fitReplacement(in, in.claims(), orders).refusal == nil {
		along := d.ordersFor(in, requesting(others, berth.ReplaceIfNeeded), movedAlong, in.nextIncarnation())
		return forfeits(append(orders, along...)), nil
	}
	return forfeits(orders), why
}

// requesting returns volumes as they would be with a request on their claims.
func requesting(volumes []cluster.Volume, request string) []cluster.Volume {
	volumes = slices.Clone(volumes)
	for i := range volumes {
		volumes[i].Claim = volumes[i].Claim.DeepCopy()
		metav1.SetMetaDataAnnotation(&volumes[i].Claim.ObjectMeta, berth.AnnotationReplace, request)
	}
	return volumes
}

func forfeits(orders []Order) (all []Forfeit) {
	for _, o := range orders {
		claim := o.volume.Claim
		all = append(all, Forfeit{Claim: claim, Request: claim.Annotations[berth.AnnotationReplace], Cause: o.cause})
	}
	return all
}

package task

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/kube/view"
)

// Prediction is how a task's instances that lack volumes would fare now, CPU and memory aside.
type Prediction struct {
	// Fitting counts those that would get them.
	Fitting int
	// Refusal, if set, is why the instance with that Index would be the first to wait.
	Refusal *placement.Refusal
	Index   int32
	// Volumes and Nodes are what the last instance that was tried asked for, and had to choose from.
	Volumes []placement.Volume
	Nodes   []*placement.Node
}

// Predict runs the controller's own admission on a task, which need not exist, and writes nothing.
func Predict(ctx context.Context, v *view.View, t *berth.StatefulTask) (p Prediction, err error) {
	w := &world{key: client.ObjectKeyFromObject(t), task: t}
	if err := (&reconciler{view: v}).observeClaims(ctx, w, v, client.MatchingLabels{berth.LabelTask: t.Name}); err != nil {
		return p, err
	}
	if w.pools, err = v.Pools(ctx); err != nil {
		return p, err
	}
	if w.fleet, err = v.Fleet(ctx); err != nil {
		return p, err
	}
	d := &decider{world: w, spec: &t.Spec, instances: gather(w), growing: map[string]bool{}}
	d.alarm.Now = time.Now()
	for _, in := range d.instances {
		d.assess(in)
	}
	rev := revisionOf(t)
	for _, in := range d.instances {
		if !in.wanted || in.State.Finished() || len(d.missing(in, rev)) == 0 {
			continue
		}
		f := d.search(in, rev, in.Node)
		p.Volumes, p.Nodes = f.volumes, cluster.Candidates(d.fleet, eligible.For(&rev.Template.Spec), in.Node)
		if why := d.orphanOf(in, rev); why != nil {
			f.refusal = &placement.Refusal{Reason: why.reason, Message: why.message}
		}
		if p.Refusal, p.Index = f.refusal, in.Index; f.refusal != nil {
			break
		}
		p.Fitting++
		d.suppose(in, f)
	}
	return p, nil
}

// suppose puts an instance on the first node that fits, in a fleet that is the caller's own.
func (d *decider) suppose(in *instance, f *fit) {
	d.booked = map[string]*placement.Node{}
	d.bookOn(&f.want, f.nodes[:1])
	in.Node = f.nodes[0].Name
	in.live[""] = cluster.Volume{Claim: &corev1.PersistentVolumeClaim{}}
	i, _ := slices.BinarySearchFunc(d.fleet, in.Node, byName)
	inv := *d.fleet[i].Inventory
	inv.Node, d.fleet[i].Inventory = d.booked[in.Node], &inv
}

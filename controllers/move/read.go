package move

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// read makes the costly readings that a step has asked for.
func (r *reconciler) read(ctx context.Context, o *observation, step *route.Step) error {
	switch {
	case step.Needs&route.ReadEverything != 0, step.Needs&route.ReadNodes != 0 && o.widened == maxWidenings:
		return r.readCluster(ctx, o, true)
	case step.Needs&route.ReadNodes != 0:
		o.widened++
		if err := r.widen(ctx, o, step.Nodes); err != nil {
			return err
		}
		return r.readRecorded(ctx, o)
	case step.Needs&route.ReadCluster != 0:
		return r.readCluster(ctx, o, o.Operation.Spec.Relocate != nil)
	case step.Needs&route.ReadPods != 0:
		o.Has |= route.ReadPods
		return r.readPods(ctx, o)
	default:
		return write.TryEvictions(ctx, r.Doer.Client, step.Untried, o.Denied)
	}
}

func (r *reconciler) readPods(ctx context.Context, o *observation) error {
	namespaces := sets.New[string]()
	for key := range o.claims {
		namespaces.Insert(key.Namespace)
	}
	for namespace := range namespaces {
		if err := r.readPodsOf(ctx, o, namespace); err != nil {
			return err
		}
	}
	return nil
}

// readPodsOf replaces one namespace's pods by the API server's.
func (r *reconciler) readPodsOf(ctx context.Context, o *observation, namespace string) error {
	pods, err := view.PodsForMove(ctx, r.Live, namespace)
	others := slices.DeleteFunc(o.Pods, func(pod *corev1.Pod) bool { return pod.Namespace == namespace })
	o.Pods = append(others, pods...)
	return err
}

// readCluster reads everything, or else a sample.
func (r *reconciler) readCluster(ctx context.Context, o *observation, everything bool) (err error) {
	o.Has |= route.ReadCluster | route.ReadPods
	if o.Operation.Spec.Drain != nil {
		if o.started, err = view.MovesOf(ctx, r.Live, o.Operation); err != nil {
			return err
		}
	}
	read := r.readSample
	if everything {
		read = r.readEverything
	}
	if err := read(ctx, o); err != nil {
		return err
	}
	if o.Unguarded, err = write.TryLosingClaim(ctx, r.Doer.Client, o.Cluster); err != nil {
		return err
	}
	return r.readRecorded(ctx, o)
}

func (r *reconciler) readEverything(ctx context.Context, o *observation) (err error) {
	spec, namespace := o.Operation.Spec, ""
	if spec.Move != nil {
		namespace = spec.Move.Namespace
	}
	pvs := client.Reader(r.View)
	if spec.Relocate != nil {
		pvs = r.Live
	}
	o.Cluster, err = r.View.Through(r.Live).ForMove(ctx, pvs, o.Pools, namespace)
	return err
}

// readRecorded covers records that were written a moment ago, which the cache may not have had.
func (r *reconciler) readRecorded(ctx context.Context, o *observation) error {
	for _, m := range o.Fleet {
		o.noteRecords(m.Ledger)
	}
	return r.readVolumes(ctx, o)
}

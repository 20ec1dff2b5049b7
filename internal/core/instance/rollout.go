package instance

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
)

// roll moves instances to the present revision. It only changes what each is meant to run; tend
// then restarts a pod that runs something else. A pod that stops for another reason so comes back
// as it was, not on a template that has yet to prove itself.
func (d *decider) roll() {
	next := d.Revisions[d.Current]
	if next == nil {
		return
	}
	var outdated []*instance
	stuck := false
	for _, in := range slices.Backward(d.instances) {
		switch {
		case !unfinished(in) || in.settled || in.retiring():
		case in.renamed != nil:
			in.block(in.renamed)
		case in.Revision == d.Current:
			stuck = stuck || (!in.available && !in.halted)
		case in.pod != nil && in.pod.Labels[berth.LabelRevision] == d.Current:
			// The spec was reverted before the pod was stopped.
			in.Revision = d.Current
		case in.pod == nil && (!in.has(bound) || d.Revisions[in.Revision] == nil):
			in.Revision, in.Proven = d.Current, false
		case d.updatable(in):
			outdated = append(outdated, in)
		}
	}
	othersFirst := slices.ContainsFunc(outdated, func(in *instance) bool { return !d.goesLast(in) && !in.halted })
	for _, in := range outdated {
		inTurn := !stuck && (!d.goesLast(in) || !othersFirst)
		if why := d.cannotRun(in, next); why != "" {
			in.block(berth.Because(berth.ReasonUpdateHeld, "it stays on the old template, since %s", why))
		} else if d.restartsFreely(in) || (inTurn && d.mayGoDown(in)) {
			d.update(in)
		} else if halted := d.namingHalted(); halted != "" && d.down >= d.spec.MaxUnavailable && !in.halted {
			in.block(berth.Because(berth.ReasonUpdating,
				"the rollout waits, since maxUnavailable (%d) is used up%s", d.spec.MaxUnavailable, halted))
		}
	}
}

func (d *decider) goesLast(in *instance) bool {
	return in.pod != nil && d.last != nil && d.last.Matches(labels.Set(in.pod.Labels))
}

// spareLast takes back an update whose pod has not stopped yet, if that pod is to go last. roll then
// decides again, so a label that has moved to it meanwhile counts.
func (d *decider) spareLast(in *instance) {
	if _, ready := readySince(in.pod); ready && d.goesLast(in) && d.Revisions[in.pod.Labels[berth.LabelRevision]] != nil {
		in.Revision = in.pod.Labels[berth.LabelRevision]
	}
}

// block keeps the first thing that holds an instance from its spec.
func (in *instance) block(why *berth.Cause) {
	if in.blocked == nil || diagnosis.SeverityOf(why.Reason) > diagnosis.SeverityOf(in.blocked.Reason) {
		in.blocked = why
	}
}

// restartsFreely reports whether an update needs no turn. An instance that never worked on its revision
// has nothing to lose: this is how a bad rollout heals.
func (d *decider) restartsFreely(in *instance) bool {
	neverWorked := !in.Proven && !in.ready
	stopped := in.halted && in.pod == nil
	return neverWorked || stopped || d.spec.UpdateStrategy.Type == berth.OnDelete || d.Task.RunsToCompletion()
}

func (d *decider) mayGoDown(in *instance) bool {
	if in.available {
		return d.last != nil && d.down < d.spec.MaxUnavailable
	}
	// One that is ready and not yet available is left to get there.
	return !in.ready
}

func (d *decider) update(in *instance) {
	if in.available {
		d.down++
	}
	in.Revision, in.Proven, in.available = d.Current, false, false
	if in.Retry != nil {
		in.Retry.After = d.now()
	}
}

// updatable reports whether the strategy lets Berth move an instance now.
func (d *decider) updatable(in *instance) bool {
	switch {
	case in.loss != nil:
		return false
	case d.spec.UpdateStrategy.Type == berth.OnDelete:
		return in.pod == nil
	case d.Task.RunsToCompletion():
		// Work that has started is left to finish.
		return in.pod == nil || !claims.Started(in.pod)
	default:
		return in.Index >= d.spec.UpdateStrategy.Partition
	}
}

// cannotRun says why a revision could not run where the instance's data is; empty if it could.
func (d *decider) cannotRun(in *instance, next *Revision) string {
	i := slices.IndexFunc(in.used, bound)
	if i < 0 || in.used[i].Object == nil {
		return ""
	}
	if why := d.filterFor(next).Never(in.used[i].Object); why != "" {
		return why
	}
	if len(d.missing(in, next)) > 0 && !in.renewing() {
		if f := d.fitFor(in, next); f.refusal != nil {
			d.await(f)
			return f.refusal.Message
		}
	}
	return ""
}

// revisionFor is what an instance's next pod is made from, or nil if nothing can be.
func (d *decider) revisionFor(in *instance) *Revision {
	if own := d.Revisions[in.Revision]; d.canRun(own, in.claims()) {
		return own
	}
	current := d.Revisions[d.Current]
	if current == nil || in.renamed != nil {
		return nil
	}
	in.Revision = d.Current
	return current
}

// canRun reports whether each volume that a revision mounts is among those given, or can be made.
func (d *decider) canRun(rev *Revision, volumes []cluster.Volume) bool {
	return rev != nil && !slices.ContainsFunc(rev.Mounts, func(m Mount) bool {
		return d.volumeSpec(m.Name) == nil && !slices.ContainsFunc(volumes, named(m.Name))
	})
}

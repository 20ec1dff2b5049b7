package task

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/eligible"
)

// roll moves instances to the present revision. It only changes what each is meant to run; tend
// then restarts a pod that runs something else. A pod that stops for another reason so comes back
// as it was, not on a template that has yet to prove itself.
func (d *decider) roll() {
	next := d.revisions[d.current]
	if next == nil {
		return
	}
	var outdated []*instance
	stuck := false
	for _, in := range slices.Backward(d.instances) {
		switch {
		case !in.wanted || in.State.Finished() || in.settled:
		case in.Revision == d.current:
			stuck = stuck || !in.available
		case in.pod != nil && in.pod.Labels[berth.LabelRevision] == d.current:
			// The spec was reverted before the pod was stopped.
			in.Revision = d.current
		case in.pod == nil && (!in.has(bound) || d.revisions[in.Revision] == nil):
			in.Revision, in.Proven = d.current, false
		case d.updatable(in):
			outdated = append(outdated, in)
		}
	}
	for _, in := range outdated {
		if why := d.hold(in, next); why != "" {
			in.blocked = &issue{berth.ReasonUpdateHeld, "it stays on the old template, since " + why}
			continue
		}
		// One that never worked on its revision has nothing to lose: this is how a bad rollout heals.
		free := !in.Proven && !in.ready || d.spec.UpdateStrategy.Type == berth.OnDelete || d.task.RunsToCompletion()
		if !free && (stuck || in.available && d.down >= d.spec.MaxUnavailable || !in.available && in.ready) {
			continue
		}
		if in.available {
			d.down++
		}
		in.Revision, in.Proven, in.available = d.current, false, false
		if in.Retry != nil {
			in.Retry.After = d.now()
		}
	}
}

// updatable reports whether the strategy lets Berth move an instance now.
func (d *decider) updatable(in *instance) bool {
	switch {
	case in.loss != nil:
		return false
	case d.spec.UpdateStrategy.Type == berth.OnDelete:
		return in.pod == nil
	case d.task.RunsToCompletion():
		// Work that has started is left to finish.
		return in.pod == nil || !claims.Started(in.pod)
	default:
		return in.Index >= d.spec.UpdateStrategy.Partition
	}
}

// hold says why a revision could not run where the instance's data is; empty if it could.
func (d *decider) hold(in *instance, next *revision) string {
	used := d.inUse(in)
	i := slices.IndexFunc(used, bound)
	if i < 0 || used[i].Object == nil {
		return ""
	}
	if why := eligible.For(&next.Template.Spec).Never(used[i].Object); why != "" {
		return why
	}
	if len(d.missing(in, next)) > 0 && !in.renewing() {
		if f := d.fitFor(in, next); f.refusal != nil {
			return f.refusal.Message
		}
	}
	return ""
}

// revisionFor is what an instance's next pod is made from, or nil if nothing can be.
func (d *decider) revisionFor(in *instance) *revision {
	rev := d.revisions[in.Revision]
	if rev == nil || slices.ContainsFunc(rev.Mounts, func(m mount) bool {
		_, exists := in.live[m.Name]
		return !exists && d.volumeSpec(m.Name) == nil
	}) {
		if rev = d.revisions[d.current]; rev != nil {
			in.Revision = d.current
		}
	}
	return rev
}

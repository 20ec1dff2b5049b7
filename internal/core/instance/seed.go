package instance

import (
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/plan"
)

// maxSeeds is how many seeds are remembered, since a GitOps tool may write an earlier one back.
const maxSeeds = 32

// noteSeeds records which instances each seed has filled. The record is the task's, since it must outlast both
// the claim and the instance's own status.
func (d *decider) noteSeeds() {
	for _, seed := range d.Task.Status.Seeds {
		d.Status.Seeds = append(d.Status.Seeds, *seed.DeepCopy())
	}
	for _, in := range d.instances {
		for _, v := range in.used {
			spec := d.volumeSpec(nameOf(v))
			// A rerun has just struck such a claim off the record.
			released := terminating(v) && d.Task.RunsToCompletion()
			if spec.From != nil && bound(v) && !released && claims.Seeded(v.Claim, spec.From) {
				d.spendSeed(spec, in.Index)
			}
		}
	}
}

func (d *decider) spendSeed(v *berth.TaskVolume, index int32) {
	if d.seedSpent(v, index) {
		return
	}
	// A cache may still show the claim of the run before a rerun.
	d.need(plan.ReadLive)
	if d.recordOf(v) == nil {
		remembered := d.Status.Seeds[max(0, len(d.Status.Seeds)-maxSeeds+1):]
		d.Status.Seeds = append(slices.Clone(remembered), berth.SeedStatus{Volume: v.Name, From: seedOf(v)})
	}
	record := d.recordOf(v)
	record.Indexes = append(record.Indexes, index)
	slices.Sort(record.Indexes)
}

func seedOf(v *berth.TaskVolume) string { return v.From.Kind + "/" + v.From.Name }

// recordOf finds the record of a volume's present seed, or returns nil.
func (d *decider) recordOf(v *berth.TaskVolume) *berth.SeedStatus {
	for i, seed := range d.Status.Seeds {
		if seed.Volume == v.Name && seed.From == seedOf(v) {
			return &d.Status.Seeds[i]
		}
	}
	return nil
}

func (d *decider) seedSpent(v *berth.TaskVolume, index int32) bool {
	record := d.recordOf(v)
	return record != nil && slices.Contains(record.Indexes, index)
}

// renewSeeds is for an instance whose work begins again, and so needs its input again.
func (d *decider) renewSeeds(in *instance) {
	for i := range d.Status.Seeds {
		seed := &d.Status.Seeds[i]
		seed.Indexes = slices.DeleteFunc(seed.Indexes, func(index int32) bool { return index == in.Index })
	}
}

// withoutSpentSeed is a volume as an instance's next claim asks for it.
func (d *decider) withoutSpentSeed(in *instance, v berth.TaskVolume) berth.TaskVolume {
	// Berth itself erases a revocable volume, and a batch that lost its input that way would succeed on nothing.
	beginsAgain := v.Revocable && d.Task.RunsToCompletion()
	if v.From != nil && d.seedSpent(&v, in.Index) && !beginsAgain {
		v.From = nil
	}
	return v
}

package instance

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// maxReruns is how many requests are remembered, since a GitOps tool may write an earlier one back.
const maxReruns = 32

func rerunRequest(t *berth.StatefulTask) string {
	return strings.TrimSpace(t.Annotations[berth.AnnotationRerun])
}

func checksum(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

// rerunTargets reads a request. It returns no index for one that names the failed instances.
func rerunTargets(request string) (indexes []int32, err error) {
	list, _, _ := strings.Cut(request, berth.RerunSuffix)
	if list = strings.TrimSpace(list); list == berth.RerunFailed || request == "" {
		return nil, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		index, isNumber := claims.Number(strings.TrimSpace(item))
		if !isNumber {
			return nil, fmt.Errorf("annotation %s: write %s, or indexes such as 1,3, and then perhaps %s and any text",
				berth.AnnotationRerun, berth.RerunFailed, berth.RerunSuffix)
		}
		indexes = append(indexes, index)
	}
	return indexes, nil
}

// RerunWaits reports whether a task has a request that can be read, and that a status does not list as acted on.
func RerunWaits(t *berth.StatefulTask, status *berth.StatefulTaskStatus) bool {
	request := rerunRequest(t)
	_, err := rerunTargets(request)
	return err == nil && request != "" && !slices.Contains(status.Reruns, checksum([]byte(request)))
}

// rerun puts finished instances back to work, once for each value of the annotation.
func (d *decider) rerun() {
	if d.Status.Reruns = d.Task.Status.Reruns; !RerunWaits(d.Task, &d.Status) {
		return
	}
	indexes, _ := rerunTargets(rerunRequest(d.Task))
	d.need(plan.ReadLive)
	targets := slices.DeleteFunc(slices.Clone(d.instances), func(in *instance) bool {
		named := slices.Contains(indexes, in.Index) || (indexes == nil && in.State == berth.InstanceFailed)
		return !named || !in.wanted || !in.before.State.Finished()
	})
	// A policy is applied to all of an instance's volumes first, so that none starts on half of its old data.
	if slices.ContainsFunc(targets, d.awaitsRelease) {
		return
	}
	if !markKept(targets) {
		return
	}
	remembered := d.Status.Reruns[max(0, len(d.Status.Reruns)-maxReruns+1):]
	d.Status.Reruns = append(slices.Clone(remembered), checksum([]byte(rerunRequest(d.Task))))
	for _, in := range targets {
		in.InstanceStatus = berth.InstanceStatus{
			Index: in.Index, Incarnation: in.Incarnation, IP: in.IP, Revision: in.Revision,
		}
		if in.pod != nil {
			// That pod has had its verdict.
			in.retry().After = d.now()
		}
		d.renewSeeds(in)
		in.set(berth.InstanceWaiting, berth.ReasonQueued, "it is run again")
		in.settled = true
	}
}

func (d *decider) awaitsRelease(in *instance) bool {
	why, _ := d.endOf(in)
	return slices.ContainsFunc(in.used, func(v cluster.Volume) bool {
		_, answer := d.ruleOn(in, v, why, 0)
		return answer != keep
	})
}

// markKept notes on the claims that stay that they have had a run, and reports whether all say so by now.
func markKept(instances []*instance) (marked bool) {
	marked = true
	for _, in := range instances {
		for _, v := range in.used {
			if !terminating(v) && !holdsEarlierRun(v) {
				in.annotate(v.Claim, berth.AnnotationEarlierRun, "true")
				marked = false
			}
		}
	}
	return marked
}

func holdsEarlierRun(v cluster.Volume) bool {
	return v.Claim.Annotations[berth.AnnotationEarlierRun] != ""
}

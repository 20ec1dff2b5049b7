package instance

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/notice"
)

const (
	maxMessage = 1024
	// maxLog is the most of one instance's log that the status keeps, and maxLogs of all together.
	maxLog  = 2048
	maxLogs = 128 << 10
)

// summarize turns the instances into the task's status.
func (d *decider) summarize() {
	s := &d.Status
	s.ObservedGeneration, s.Conditions = d.Task.Generation, slices.Clone(d.Task.Status.Conditions)
	s.Selector, s.Revision = labels.Set(Members(d.Task)).String(), d.Current
	d.instances = slices.DeleteFunc(d.instances, func(in *instance) bool { return in.State == "" })
	for _, in := range d.instances {
		d.describe(in)
		d.count(in)
	}
	s.Ready = fmt.Sprintf("%d/%d", s.ReadyReplicas+s.Succeeded, replicas(d.Task))
	d.setConditions()
	d.boundDetail()
	for _, in := range d.instances {
		s.Instances = append(s.Instances, in.InstanceStatus)
	}
}

func (d *decider) describe(in *instance) {
	if in.State != in.before.State {
		in.Since = d.now()
	}
	// A finished instance's reason is its record, and is never written over.
	if d.Refused != nil && len(in.actions) > 0 && in.pod != nil && !in.State.Finished() {
		in.blocked = d.Refused
	}
	switch b := in.blocked; {
	case b == nil:
	case b.Reason == berth.ReasonReplacementWaiting && in.loss != nil:
		in.Message = in.loss.Message + "; " + b.Message
	case in.ready || diagnosis.SeverityOf(b.Reason) >= diagnosis.SeverityOf(in.Reason):
		in.Reason, in.Message = b.Reason, b.Message
	}
	in.Message, in.Volumes = notice.Clip(in.Message, maxMessage), nil
	if in.State == berth.InstancePlacing {
		// A node and its volumes show once they are bound, so that the steps on the way cause no writes.
		in.Node = ""
		return
	}
	for _, v := range in.claims() {
		if bound(v) && v.Reservation != nil {
			in.Volumes = append(in.Volumes, berth.InstanceVolume{
				Name: nameOf(v), Claim: v.Claim.Name, Disk: v.Reservation.Path, GrantedBytes: granted(v),
				UsedBytes: v.Report(v.Reservation.ID).UsedBytes,
			})
		}
	}
}

func (d *decider) count(in *instance) {
	add := func(counter *int32, yes bool) {
		if yes {
			*counter++
		}
	}
	s, finished := &d.Status, in.State.Finished()
	hasPod := (in.pod != nil || in.State == berth.InstancePlacing) && !finished
	add(&s.Replicas, hasPod)
	add(&s.StrandedReplicas, in.State == berth.InstanceStranded)
	if !in.wanted || !in.asked {
		return
	}
	runsCurrent := hasPod && (in.pod == nil || in.pod.Labels[berth.LabelRevision] == d.Current)
	add(&s.ReadyReplicas, in.ready)
	add(&s.UpdatedReplicas, in.Revision == d.Current && (finished || runsCurrent || in.State == berth.InstanceStopped))
	add(&s.Succeeded, in.State == berth.InstanceSucceeded)
	add(&s.Failed, in.State == berth.InstanceFailed)
}

// boundDetail keeps the status of a thousand instances within what etcd stores.
func (d *decider) boundDetail() {
	worstFirst := slices.SortedStableFunc(slices.Values(d.instances), func(a, b *instance) int {
		return int(diagnosis.SeverityOf(b.Reason) - diagnosis.SeverityOf(a.Reason))
	})
	for _, in := range worstFirst[min(len(worstFirst), berth.MaxDetailedInstances):] {
		in.Message, in.Volumes = "", nil
	}
	for _, in := range d.instances {
		in.Log = tail(in.Log, min(maxLog, maxLogs/len(d.instances)))
	}
}

// tail keeps the last bytes of a log, with nothing in them that a terminal would act on.
func tail(log string, limit int) string {
	lines := strings.Split(strings.TrimRight(log, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = notice.Clip(line, 4*len(line))
	}
	log = strings.Join(lines, "\n")
	return strings.ToValidUTF8(log[max(0, len(log)-limit):], "")
}

package diagnosis_test

import (
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/test/sample"
)

func TestAgentOutages(t *testing.T) {
	now := time.Unix(1e9, 0)
	ago := func(seconds int) metav1.Time { return metav1.NewTime(now.Add(-time.Duration(seconds) * time.Second)) }
	agent := func(ready corev1.ConditionStatus, seconds int) *corev1.Pod {
		pod := sample.Pod("agent")
		pod.Labels, pod.Spec.NodeName = map[string]string{diagnosis.LabelComponent: "agent"}, "a"
		pod.CreationTimestamp = ago(seconds)
		if ready != "" {
			pod.CreationTimestamp = ago(3600)
			pod.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodReady, Status: ready, LastTransitionTime: ago(seconds)},
			}
		}
		return pod
	}
	manager := sample.Pod("manager")
	manager.Labels = map[string]string{diagnosis.LabelComponent: "manager"}
	type pods = []*corev1.Pod
	awayLong := diagnosis.Outages{"a": ago(60).Time}
	for name, c := range map[string]struct {
		before              diagnosis.Outages
		pods                pods
		lost, newNode, down bool
	}{
		"ready":                       {pods: pods{agent("True", 600)}},
		"restarting":                  {pods: pods{agent("False", 59)}},
		"not ready for a minute":      {pods: pods{agent("False", 60)}, down: true},
		"never started":               {pods: pods{agent("", 60)}, down: true},
		"an old pod and a ready one":  {pods: pods{agent("False", 600), agent("True", 1)}},
		"on a lost node":              {pods: pods{agent("False", 600)}, lost: true},
		"no pod at the first look":    {pods: pods{manager}, down: true},
		"no pod yet on a new node":    {pods: pods{manager}, newNode: true},
		"its pod has just gone":       {before: diagnosis.Outages{}, pods: pods{manager}},
		"its pod went a minute ago":   {before: awayLong, pods: pods{manager}, down: true},
		"made again and again":        {before: awayLong, pods: pods{agent("", 1)}, down: true},
		"back":                        {before: awayLong, pods: pods{agent("True", 0)}},
		"Berth is not in the cluster": {},
	} {
		node := sample.Machine("a", 1).Object
		if c.lost {
			node = sample.Machine("a", 1, sample.Lost).Object
		}
		if c.newNode {
			node.CreationTimestamp = ago(10)
		}
		if got := diagnosis.AgentOutages(c.before, []*corev1.Node{node}, c.pods, now).Down("a", now); got != c.down {
			t.Errorf("%s: down is %v", name, got)
		}
	}
}

func TestManagerOutage(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	renewed := func(ago time.Duration) *coordinationv1.Lease {
		return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: now.Add(-ago)}}}
	}
	says := sample.Ledger(func(l *berth.DiskLedger) {
		l.Status.Conditions = []metav1.Condition{{Type: berth.ConditionReady, Reason: berth.ReasonManagerDown}}
	})
	for name, c := range map[string]struct {
		lease   *coordinationv1.Lease
		changes []sample.Change
		want    string
	}{
		"changing leaders":             {renewed(59 * time.Second), nil, ""},
		"dead":                         {renewed(21 * time.Minute), nil, "since 2026-01-01T11:39:00Z"},
		"back before the agent knows":  {renewed(0), []sample.Change{says}, ""},
		"no lease":                     {nil, nil, ""},
		"no lease, and an agent says":  {nil, []sample.Change{says}, "says the agent on a"},
		"no lease, and an old opinion": {nil, []sample.Change{says, sample.Lost}, ""},
	} {
		got := diagnosis.ManagerOutage(c.lease, sample.Fleet(sample.Machine("a", 1, c.changes...)), now)
		if (got == "") != (c.want == "") || !strings.HasSuffix(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	wantAnswer(t, diagnosis.ManagerDown("is away"), berth.ReasonManagerDown, "the manager is away")
}

package steering_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/steering"
	"berth.dev/berth/test/sample"
)

func tainted(_ *berth.DiskLedger, m *cluster.Machine) {
	m.Object.Spec.Taints = []corev1.Taint{{Key: "storage", Effect: corev1.TaintEffectNoSchedule}}
}

func selecting(c *corev1.PersistentVolumeClaim, node, mark string) {
	c.Annotations[volume.AnnSelectedNode], c.Annotations[berth.AnnotationAlone] = node, mark
}

// Claim x needs 60Mi. So does y, the other claim of its pod if it has one.
func TestAClaimByItself(t *testing.T) {
	small, big := sample.Machine("small", 10), sample.Machine("big", 200)
	withPod := func(w *steering.World) { w.Demand = sample.Demand(w.Claim, sample.Claim("y", 60)) }
	byTool := func(node, mark string) func(*steering.World) {
		return func(w *steering.World) {
			selecting(w.Claim, node, mark)
			w.Immediate, w.ChosenByTool = false, true
		}
	}
	for name, c := range map[string]struct {
		fleet  []cluster.Machine
		change func(*steering.World)
		want   string
	}{
		"goes where there is room": {fleet: sample.Fleet(big, small), want: "big true"},
		"fits nowhere":             {fleet: sample.Fleet(small), want: "NoMatchingDisk"},
		"avoids a taint":           {fleet: sample.Fleet(sample.Machine("a", 99, tainted), big), want: "big true"},
		"takes one if it must":     {fleet: sample.Fleet(sample.Machine("a", 99, tainted), small), want: "a true"},
		"but no cordoned node":     {fleet: sample.Fleet(sample.Machine("a", 99, sample.Cordoned)), want: "DiskUnavailable"},
		"leaves room for its pod":  {sample.Fleet(sample.Machine("a", 99), big), withPod, "big true"},
		"joins its pod's volume":   {sample.Fleet(sample.Machine("a", 120, sample.Volume("y", 60)), big), withPod, "a true"},
		"stays where it fits":      {sample.Fleet(big), func(w *steering.World) { selecting(w.Claim, "big", "x") }, ""},
		"waits for its pod's move": {sample.Fleet(big), func(w *steering.World) {
			withPod(w)
			w.Demand.Moving, w.Demand.Node = "y", "big"
			w.Demand.AwaitMove()
		}, "Waiting"},
		"is a copy of another": {sample.Fleet(big), func(w *steering.World) {
			selecting(w.Claim, "gone", "old")
		}, "big true"},
		"leaves a full node with its companion": {sample.Fleet(big, small), func(w *steering.World) {
			withPod(w)
			selecting(w.Claim, "small", "x")
			selecting(w.Demand.Claims[1], "small", "y")
		}, "big true"},
		"follows its companion": {sample.Fleet(sample.Machine("a", 99), big), func(w *steering.World) {
			withPod(w)
			selecting(w.Demand.Claims[1], "a", "y")
		}, "a true"},
		"waits for a node that takes both": {
			sample.Fleet(sample.Machine("a", 99), sample.Machine("b", 99)), withPod, "NoMatchingDisk",
		},
		"is a clone out of a backup": {sample.Fleet(big), func(w *steering.World) {
			w.Claim.Labels = map[string]string{"velero.io/restore-name": "r"}
			w.Claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "old"}
		}, ""},
		"was sent by a tool":       {sample.Fleet(big, small), byTool("small", ""), "small true"},
		"and waits for room there": {sample.Fleet(big, small), byTool("small", "x"), "NoMatchingDisk"},
	} {
		claim, now := sample.Claim("x", 60), time.Unix(1e9, 0)
		w := &steering.World{Claim: claim, Alone: sample.Demand(claim), Immediate: true}
		if c.change != nil {
			c.change(w)
		}
		for _, m := range c.fleet {
			if m.Node.Name == claim.Annotations[volume.AnnSelectedNode] {
				w.Chosen = m
			}
		}
		if w.NeedsFleet(now, grace) {
			w.Fleet = c.fleet
		}
		got, memory := "", steering.Memory{}
		for _, at := range []time.Time{now, now.Add(grace)} {
			p := steering.Decide(w, memory, grace, at)
			memory = p.Memory
			for _, n := range p.Notices {
				got += n.Reason
			}
			for _, s := range plan.All[plan.Annotate](p.Actions) {
				got += fmt.Sprint(s.Values[volume.AnnSelectedNode], " ", s.Values[berth.AnnotationAlone] == string(claim.UID))
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAClaimWaitsAWhileForItsPodsOthers(t *testing.T) {
	claim, now := sample.Claim("x", 60), time.Unix(1e9, 0)
	w := &steering.World{
		Claim: claim, Alone: sample.Demand(claim), Demand: sample.Demand(claim), Immediate: true,
		Fleet: sample.Fleet(sample.Machine("a", 99)),
	}
	w.Demand.Partial = true
	first := steering.Decide(w, steering.Memory{}, grace, now)
	later := steering.Decide(w, first.Memory, grace, now.Add(grace))
	if len(first.Actions) != 0 || first.Alarm.After == 0 || len(later.Actions) != 1 {
		t.Errorf("got %+v, and later %+v", first, later)
	}
}

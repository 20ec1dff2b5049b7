package newnode_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/newnode"
	"berth.dev/berth/test/sample"
)

var now = time.Unix(1e9, 0)

func small(age time.Duration) sample.Change {
	return func(_ *berth.DiskLedger, m *cluster.Machine) {
		m.Object.Labels["kind"], m.Object.CreationTimestamp = "small", metav1.NewTime(now.Add(-age))
	}
}

// world can have small nodes of 100Mi, and big ones of 500Mi.
func world(autoscaler berth.Autoscaler, fleet ...cluster.Machine) *newnode.World {
	pool := sample.Pool()
	for _, kind := range [][2]string{{"small", "100Mi"}, {"big", "500Mi"}} {
		pool.Spec.NewNodes = append(pool.Spec.NewNodes, berth.NewNode{
			Autoscaler: autoscaler, Labels: map[string]string{"kind": kind[0]},
			Disks: []berth.NewDisk{{Path: "/mnt/p", Capacity: resource.MustParse(kind[1])}},
		})
	}
	w := &newnode.World{Pools: map[string]cluster.Pool{pool.Name: pool}, Fleet: fleet, Namespace: "berth-system"}
	for _, m := range fleet {
		w.Nodes = append(w.Nodes, m.Object)
	}
	return w
}

func ask(w *newnode.World, d *cluster.Demand) *corev1.Pod {
	if need := newnode.OfPod(d, w.Fleet); need != nil {
		return newnode.Decide(w, need, now)
	}
	return nil
}

func TestWhichNodeIsAskedFor(t *testing.T) {
	full := sample.Machine("full", 100, small(time.Hour), sample.Volume("other", 100))
	empty := func(age time.Duration) cluster.Machine { return sample.Machine("new", 1, small(age)) }
	roomy := sample.Machine("roomy", 100, small(time.Hour))
	lacksCPU := func(d *cluster.Demand) {
		d.Pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	}
	for name, c := range map[string]struct {
		machine   cluster.Machine
		mib       int64
		change    func(*cluster.Demand)
		karpenter bool
		want      string
	}{
		"no room":                   {machine: full, mib: 40, want: "small"},
		"only each claim would fit": {machine: full, mib: 60, want: "big"},
		"no new node would do":      {machine: full, mib: 300},
		"there is room":             {machine: roomy, mib: 40},
		"room, and no CPU":          {machine: roomy, mib: 40, change: lacksCPU, want: "small"},
		"Karpenter sees that":       {machine: roomy, mib: 40, change: lacksCPU, karpenter: true},
		"one has just joined":       {machine: empty(time.Minute), mib: 40},
		"that one was of no use":    {machine: empty(time.Hour), mib: 40, want: "small"},
		"it has data on a node":     {machine: full, mib: 40, change: func(d *cluster.Demand) { d.Node = "full" }},
		"its claim is refused":      {machine: full, mib: 40, change: func(d *cluster.Demand) { d.Refuse("No", "") }},
		"it is reserved already":    {machine: sample.Machine("a", 40, sample.Volume("x", 40)), mib: 40},
		"it may wait for another provisioner": {machine: roomy, mib: 40, change: func(d *cluster.Demand) {
			lacksCPU(d)
			d.Pod.Spec.Volumes = sample.Pod("", "x", "y", "foreign").Spec.Volumes
		}},
		"it selects big nodes": {machine: full, mib: 40, want: "big", change: func(d *cluster.Demand) {
			d.Pod.Spec.NodeSelector = map[string]string{"kind": "big"}
		}},
		"the new one is full already": {
			machine: sample.Machine("new", 9, small(time.Minute), sample.Volume("other", 9)), mib: 40, want: "small",
		},
	} {
		w, d := world(berth.AutoscalerCluster, c.machine), sample.Demand(sample.Claim("x", c.mib), sample.Claim("y", c.mib))
		if c.karpenter {
			w = world(berth.AutoscalerKarpenter, c.machine)
		}
		if c.change != nil {
			c.change(d)
		}
		got := ""
		if pod := ask(w, d); pod != nil {
			got = pod.Spec.NodeSelector["kind"]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestThePlaceholder(t *testing.T) {
	g := NewWithT(t)
	full := sample.Machine("full", 1, small(time.Hour))
	full.Object.Labels["zone"] = "a"
	d := sample.Demand(sample.Claim("x", 40))
	cpu := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
	d.Pod.Labels, d.Pod.Spec.PriorityClassName = map[string]string{"app": "db"}, "high"
	d.Pod.Spec.Containers = []corev1.Container{{Name: "db", Resources: corev1.ResourceRequirements{Requests: cpu}}}
	d.Classes = []*storagev1.StorageClass{{AllowedTopologies: []corev1.TopologySelectorTerm{
		{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "zone", Values: []string{"a"}}}},
	}}}
	// Two volumes may share a class.
	d.Classes = append(d.Classes, d.Classes[0])

	pod := ask(world(berth.AutoscalerCluster, full), d)
	g.Expect(pod.Labels).To(BeEmpty())
	g.Expect(pod.Spec.PriorityClassName).To(BeEmpty())
	g.Expect(pod.Spec.Volumes).To(ConsistOf(HaveField("ConfigMap.Optional", BeNil())))
	g.Expect(pod.Spec.Containers).To(ConsistOf(HaveField("Resources.Requests", cpu)))
	g.Expect(d.Pod.Spec.Affinity).To(BeNil(), "the pod itself was changed")
	model := full.Object.DeepCopy()
	g.Expect(cluster.FilterFor(&pod.Spec).Selects(model)).To(BeFalse())
	model.Labels[corev1.LabelHostname] = "template-node"
	g.Expect(cluster.FilterFor(&pod.Spec).Selects(model)).To(BeTrue())
	model.Labels["zone"] = "b"
	g.Expect(cluster.FilterFor(&pod.Spec).Selects(model)).To(BeFalse())

	affinity := ask(world(berth.AutoscalerKarpenter, full), d).Spec.Affinity
	g.Expect(affinity.NodeAffinity.String()).NotTo(ContainSubstring(corev1.LabelHostname))
	g.Expect(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms).
		To(ConsistOf(HaveField("MatchExpressions", HaveLen(1))))
	g.Expect(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution).
		To(ConsistOf(HaveField("Namespaces", ConsistOf("berth-system"))))
}

func TestATaskThatWaits(t *testing.T) {
	g := NewWithT(t)
	task := &berth.StatefulTask{ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "uid"}}
	task.Spec.Volumes = []berth.TaskVolume{{Name: "data", Pool: sample.PoolName, Size: resource.MustParse("200Mi")}}
	for in, want := range map[[2]string]bool{
		{berth.ReasonInsufficientCapacity, ""}: true, {berth.ReasonSpreadUnsatisfied, ""}: true,
		{berth.ReasonInsufficientCapacity, "home"}: false, {berth.ReasonQueued, ""}: false,
	} {
		task.Status.Instances = []berth.InstanceStatus{{Reason: in[0], Node: in[1]}}
		g.Expect(newnode.Waits(task)).To(Equal(want), "%v", in)
	}
	w := world(berth.AutoscalerCluster)
	pod := newnode.Decide(w, newnode.OfTask(task, w.Pools, now), now)
	g.Expect(pod.Spec.NodeSelector).To(Equal(map[string]string{"kind": "big"}))
	g.Expect(pod.OwnerReferences).To(ConsistOf(HaveField("Name", "db")))
	g.Expect(newnode.OfTask(task, nil, now)).To(BeNil())
}

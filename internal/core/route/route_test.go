package route_test

import (
	"fmt"
	"strings"
	"testing"

	"berth.dev/berth/test/stage"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
)

func to(node berth.NodeName, disk string) func(*stage.Scene) {
	return func(s *stage.Scene) { s.Op.Spec.Move.ToNode, s.Op.Spec.Move.ToDisk = node, disk }
}

func podSpec(change func(*corev1.PodSpec)) func(*stage.Scene) {
	return func(s *stage.Scene) { change(&s.Pods[0].Spec) }
}

// likeWebOnB runs a pod on b that has web's labels and containers.
func likeWebOnB(s *stage.Scene) { s.AddPod("web", "b").Spec.Containers = s.Pods[0].Spec.Containers }

var (
	isWeb     = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	besideWeb = []corev1.PodAffinityTerm{{LabelSelector: isWeb, TopologyKey: corev1.LabelHostname}}
	together  = podSpec(func(p *corev1.PodSpec) {
		p.Affinity = &corev1.Affinity{
			PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: besideWeb},
		}
	})
	apart = podSpec(func(p *corev1.PodSpec) {
		p.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: besideWeb},
		}
	})
	evenly = podSpec(func(p *corev1.PodSpec) {
		p.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: isWeb,
		}}
	})
	hungry = podSpec(func(p *corev1.PodSpec) {
		p.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m")}
	})
	hostPort = podSpec(func(p *corev1.PodSpec) { p.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} })
)

// spreadTask makes the claim instance 0 of a task that has one instance to a node. Instance 1 is on b.
func spreadTask(s *stage.Scene) {
	t := &berth.StatefulTask{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "db"}}
	t.Spec.Spread = []berth.SpreadRule{{TopologyKey: corev1.LabelHostname, Max: 1}}
	s.Tasks, s.Pods = append(s.Tasks, t), nil
	s.AddVolume("b", "peer", 1)
	for index, node := range []string{"a", "b"} {
		r := &s.Ledgers[node].Spec.Reservations[0]
		made := claims.New("ns", claims.Instance{Task: "db", Index: int32(index)}, berth.TaskVolume{Name: "data"})
		s.Claims[r.Claim.UID].Labels, r.Claim.Task, r.Claim.Index = made.Labels, "db", int32(index)
	}
}

func TestWhereVolumesGo(t *testing.T) {
	for name, c := range map[string]struct {
		given stage.Changes
		want  string
	}{
		"their own node first": {stage.Changes{stage.SecondDisk}, "data 10Mi a2"},
		"then the emptiest":    {stage.Changes{thirdNode}, "data 10Mi b1"},
		"the node asked for":   {stage.Changes{thirdNode, to("c", "")}, "data 10Mi c1"},
		"the disk asked for": {stage.Changes{func(s *stage.Scene) {
			s.AddDisk("b", "2")
		}, to("b", "/mnt/2")}, "data 10Mi b2"},
		"where the pod can run":    {stage.Changes{thirdNode, apart, likeWebOnB}, "data 10Mi c1"},
		"with the pod's others":    {stage.Changes{stage.WithLog}, "data 10Mi b1, log 10Mi b1"},
		"alone, within their node": {stage.Changes{stage.WithLog, stage.SecondDisk}, "data 10Mi a2"},
		"off a read-only disk": {stage.Changes{func(s *stage.Scene) {
			s.Disk(0).State = berth.DiskReadOnly
		}}, "data 10Mi b1"},
		"the first of a group": {stage.Changes{together, evenly, hungry, hostPort}, "data 10Mi b1"},
		"with a replica's others, though it has no pod": {stage.Changes{func(s *stage.Scene) {
			for _, name := range []string{"data-web-0", "log-web-0", "log-web-1"} {
				s.AddVolume("a", name, 1).Labels["app"] = "web"
			}
			s.Op.Spec.Move.Claims = []string{"data-web-0"}
		}}, "data-web-0 1Mi b1, log-web-0 1Mi b1"},
		"with room for their use": {stage.Changes{func(s *stage.Scene) {
			s.Report("a").OverSize, s.Report("a").UsedBytes = true, 20*bytesize.Mi
		}}, "data 21Mi b1"},
		"at their old size": {stage.Changes{func(s *stage.Scene) {
			s.Claim().Spec.Resources.Requests = stage.Storage(30)
		}}, "data 10Mi b1"},
		"grown": {stage.Changes{func(s *stage.Scene) {
			s.Claim().Spec.Resources.Requests, s.Op.Spec.Move.Grow = stage.Storage(30), true
		}}, "data 30Mi b1"},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), stage.New(c.given...)
			way, err := s.Observed().Route(s.Op.Spec.Move)
			g.Expect(err).NotTo(HaveOccurred())
			var legs []string
			for _, leg := range way.Legs {
				disk := way.To.Node.Disks[leg.Disk]
				legs = append(legs, fmt.Sprint(leg.Source.Claim.Name, " ", bytesize.Up(leg.Bytes), " ", disk.ID))
			}
			g.Expect(strings.Join(legs, ", ")).To(Equal(c.want))
		})
	}
}

func TestWhatIsRefusedBeforeAnythingIsCopied(t *testing.T) {
	full := func(s *stage.Scene) { s.AddVolume("b", "other", 95) }
	naming := func(names ...string) func(*stage.Scene) {
		return func(s *stage.Scene) { s.Op.Spec.Move.Claims = names }
	}
	for says, given := range map[string]stage.Changes{
		"no node has room":           {full},
		"needs 10Mi, and /mnt/1":     {full, to("b", "/mnt/1")},
		"no ledger for z":            {to("z", "")},
		"is on /mnt/1 (a) already":   {to("", "/mnt/1")},
		"there is no claim ns/x":     {naming("x")},
		"are on different nodes":     {full, naming("data", "other")},
		"has no volume of Berth's":   {func(s *stage.Scene) { s.Ledgers["a"].Spec.Reservations = nil }},
		"has moved since":            {func(s *stage.Scene) { s.Op.Spec.Move.Volumes = []berth.VolumeID{"v-old"} }},
		"is ephemeral":               {func(s *stage.Scene) { s.Source().Ephemeral = true }},
		"has the size that it asks":  {func(s *stage.Scene) { s.Op.Spec.Move.Grow = true }},
		"is being moved already":     {func(s *stage.Scene) { s.Source().Move = &berth.Move{} }},
		"no policy":                  {func(s *stage.Scene) { s.Unguarded = "no policy" }},
		"is gone, or admits nothing": {func(s *stage.Scene) { s.Pool.DeletionTimestamp = &metav1.Time{} }},
		"is being deleted":           {func(s *stage.Scene) { s.Claim().DeletionTimestamp = &metav1.Time{} }},
		"is not bound yet":           {func(s *stage.Scene) { s.Claim().Status.Phase = corev1.ClaimPending }},
		"no longer on its disk":      {func(s *stage.Scene) { s.Report("a").State = berth.VolumeLost }},
		"the disk of claim ns/data":  {func(s *stage.Scene) { s.Disk(0).State = berth.DiskHung }},
		"node a is not ready":        {stage.NotReady("a")},
		"agent on b is not running":  {func(s *stage.Scene) { s.Down["b"] = true }},
		"a has no --copier-address":  {func(s *stage.Scene) { s.Ledgers["a"].Status.Capabilities = nil }},
		"nothing would make it":      {func(s *stage.Scene) { s.Pods[0].OwnerReferences = nil }},
		"node selector or affinity":  {podSpec(func(p *corev1.PodSpec) { p.NodeSelector = map[string]string{"x": "y"} })},
		"1500m of cpu, and 500m":     {hungry, likeWebOnB},
		"host port 80/TCP":           {hostPort, likeWebOnB},
		"pod anti-affinity":          {apart, likeWebOnB},
		"pod affinity finds no pod":  {together, func(s *stage.Scene) { s.AddPod("web", "a") }},
		"its topology spread":        {evenly, likeWebOnB},
		"its task's spread":          {spreadTask},
		"a pod of claim ns/data could not run on b: that node has the taint": {stage.NoPods, func(s *stage.Scene) {
			s.Nodes["b"].Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		}},
		"trusted.* attributes": {podSpec(func(p *corev1.PodSpec) {
			p.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
			p.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data"}}
		})},
		"sets nodeName": {func(s *stage.Scene) {
			s.Pods[0].ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
		}},
		"another provisioner's": {stage.WithLog, func(s *stage.Scene) {
			s.PVs["pvc-log"].Spec.Local, s.PVs["pvc-log"].Annotations = nil, nil
			s.Ledgers["a"].Spec.Reservations = s.Ledgers["a"].Spec.Reservations[:1]
		}},
	} {
		t.Run(says, func(t *testing.T) {
			g, s := NewWithT(t), stage.New(given...)
			step := s.Decide(g)
			g.Expect(step.Actions).To(BeEmpty())
			g.Expect(step.Status.Conditions).To(ContainElement(HaveField("Message", ContainSubstring(says))))
		})
	}
}

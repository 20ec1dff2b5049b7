package instance

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

const (
	mi        = 1 << 20
	everyRead = plan.ReadFleet | ReadAdmitted | plan.ReadLive | ReadLiveNodes
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

// scene builds a World. It starts as task db, with one instance and a volume of 10Mi at /data, and node n1
// with a disk of 100Mi.
type scene struct {
	World
	t       testing.TB
	spec    *berth.StatefulTaskSpec
	ledgers map[string]*berth.DiskLedger
	down    map[string]bool
	made    []*cluster.Volume
}

func newScene(t testing.TB) *scene {
	task := &berth.StatefulTask{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: "db", UID: "task", Generation: 1, CreationTimestamp: ago(24 * time.Hour),
	}}
	task.Spec = berth.StatefulTaskSpec{
		MaxUnavailable: 1, StartTimeout: &metav1.Duration{Duration: 10 * time.Minute},
		Retention: berth.Retention{WhenFailed: berth.Delete},
	}
	task.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "one"}}
	pool := &berth.DiskPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}}
	pool.Spec.Disks = []berth.DiskRule{{Name: "rule", Type: berth.DiskPath}}
	pool.Status.Conditions = []metav1.Condition{{Type: berth.ConditionReady, Reason: berth.ReasonReady}}
	s := &scene{t: t, spec: &task.Spec, ledgers: map[string]*berth.DiskLedger{}, down: map[string]bool{}}
	s.World = World{
		Task:      task,
		Backoff:   5 * time.Second,
		Has:       everyRead,
		Nodes:     map[string]*corev1.Node{},
		Revisions: map[string]*Revision{},
		Pools: map[string]cluster.Pool{
			"pool": {DiskPool: pool, Class: &storagev1.StorageClass{
				ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Provisioner: berth.Provisioner,
			}},
		},
	}
	s.addVolume("data", "10Mi")
	s.node("n1", 100)
	return s
}

func (s *scene) addVolume(name, size string) {
	s.spec.Volumes = append(s.spec.Volumes, berth.TaskVolume{
		Name: name, Pool: "pool", Size: resource.MustParse(size), MountPath: berth.AbsolutePath("/" + name),
	})
}

func (s *scene) replicas(n int32) { s.spec.Replicas = &n }

func (s *scene) job() {
	s.spec.Template.Spec.RestartPolicy, s.spec.BackoffLimit = corev1.RestartPolicyNever, new(int32(0))
}

// erasing sets every retention policy to Delete.
func (s *scene) erasing() {
	s.spec.Retention = berth.Retention{
		WhenFailed: berth.Delete, WhenSucceeded: berth.Delete, WhenScaled: berth.Delete,
		WhenDeleted: berth.Delete, WhenReplaced: berth.Delete,
	}
}

func (s *scene) node(name string, mib int64) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	node.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	l := &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "ledger"}}
	l.Spec = berth.DiskLedgerSpec{Epoch: "ledger.1", Hostname: name, Rules: make([]berth.LedgerRule, 1)}
	l.Spec.Rules[0].Pool, l.Spec.Rules[0].Name = "pool", "rule"
	l.Status.Protocol, l.Status.ObservedEpoch = berth.Protocol, l.Spec.Epoch
	l.Status.Disks = []berth.DiskStatus{{
		ID: "disk-" + name, Path: "/mnt/p", Pool: "pool", Rule: "rule", Type: berth.DiskPath, State: berth.DiskHealthy,
		CapacityBytes: mib * mi, SharedBytes: mib * mi,
	}}
	s.Nodes[name], s.ledgers[name] = node, l
}

func (s *scene) disk(node string) *berth.DiskStatus { return &s.ledgers[node].Status.Disks[0] }

func (s *scene) cordon(node string) { s.ledgers[node].Spec.Cordons = []string{s.disk(node).ID} }

func (s *scene) loseFirstNode() {
	s.Nodes["n1"].Status.Conditions[0].Status = corev1.ConditionUnknown
}

// revise stores the spec as it is now, and makes that the current revision.
func (s *scene) revise() *Revision {
	rev := RevisionOf(s.Task.DeepCopy())
	_, name, err := rev.Encode()
	if err != nil {
		s.t.Fatal(err)
	}
	rev.Name, s.Current, s.Revisions[name] = name, name, rev
	return rev
}

// claim adds one that the task made and that has no volume.
func (s *scene) claim(index, incarnation int32, name string) *cluster.Volume {
	i := slices.IndexFunc(s.spec.Volumes, func(v berth.TaskVolume) bool { return v.Name == name })
	c := claims.New("ns", claims.Instance{Task: "db", Index: index, Incarnation: incarnation}, s.spec.Volumes[i])
	c.UID, c.CreationTimestamp, c.Labels[berth.LabelTaskUID] = types.UID(c.Name), ago(time.Hour), "task"
	c.Annotations[berth.AnnotationMountPaths] = string(s.spec.Volumes[i].MountPath)
	s.made = append(s.made, &cluster.Volume{Claim: c})
	return s.made[len(s.made)-1]
}

// bind gives a claim its volume on a node.
func (s *scene) bind(v *cluster.Volume) *cluster.Volume {
	const node = "n1"
	l, c := s.ledgers[node], v.Claim
	r := berth.Reservation{
		ID: berth.VolumeID(fmt.Sprintf("v-%020d", slices.Index(s.made, v))), State: berth.Committed, Claim: claims.Ref(c),
		Pool: "pool", Disk: s.disk(node).ID, Path: "/mnt/p", Bytes: claims.Bytes(c), PV: "pv",
		ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	}
	l.Spec.Reservations = append(l.Spec.Reservations, r)
	l.Status.Volumes = append(l.Status.Volumes,
		berth.VolumeStatus{ID: r.ID, Disk: r.Disk, State: berth.VolumeMade, Bytes: r.Bytes})
	v.NodeName, v.PV = node, volumes.New(l, &r, c.Spec.AccessModes)
	v.PV.UID, c.Spec.VolumeName = r.PV, v.PV.Name
	c.Status.Phase, c.Status.Capacity = corev1.ClaimBound, v.PV.Spec.Capacity
	return v
}

// report is the agent's word on a bound volume.
func (s *scene) report(v *cluster.Volume) *berth.VolumeStatus {
	reports := s.ledgers[v.NodeName].Status.Volumes
	at, _ := volumes.Locate(v.PV)
	return &reports[slices.IndexFunc(reports, func(r berth.VolumeStatus) bool { return r.ID == at.ID })]
}

// status is an instance's in the task, which is added if need be.
func (s *scene) status(index int32) *berth.InstanceStatus {
	all := &s.Task.Status.Instances
	i := slices.IndexFunc(*all, func(in berth.InstanceStatus) bool { return in.Index == index })
	if i < 0 {
		i, *all = len(*all), append(*all, berth.InstanceStatus{Index: index, Since: ago(time.Hour)})
	}
	return &(*all)[i]
}

// pod adds a first incarnation's pod that has no node yet.
func (s *scene) pod(index int32, age time.Duration) *corev1.Pod {
	rev, id, names := s.revise(), claims.Instance{Task: "db", Index: index}, map[string]string{}
	for _, m := range rev.Mounts {
		names[m.Name] = id.ClaimName(m.Name)
	}
	pod := rev.pod(s.Task, id, names, "")
	pod.UID, pod.CreationTimestamp, pod.Status.Phase = types.UID(pod.Name), ago(age), corev1.PodPending
	s.Pods = append(s.Pods, pod)
	in := s.status(index)
	in.State, in.Revision, in.Since = berth.InstancePlacing, rev.Name, ago(age)
	return pod
}

// run adds an instance that has long been ready on n1, and returns its pod and its first volume.
func (s *scene) run(index int32) (*corev1.Pod, *cluster.Volume) {
	const node = "n1"
	first := len(s.made)
	for _, v := range s.spec.Volumes {
		s.bind(s.claim(index, 0, v.Name))
	}
	pod := s.pod(index, time.Hour)
	pod.Spec.NodeName, pod.Status.Phase = node, corev1.PodRunning
	setCondition(pod, corev1.PodReady, corev1.ConditionTrue, ago(time.Hour))
	s.status(index).State, s.status(index).Proven = berth.InstanceRunning, true
	return pod, s.made[first]
}

// stopped is run without the pod.
func (s *scene) stopped(index int32) *cluster.Volume {
	_, v := s.run(index)
	s.Pods = s.Pods[:len(s.Pods)-1]
	return v
}

func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus, at metav1.Time) {
	rest := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	pod.Status.Conditions = append(rest, corev1.PodCondition{Type: kind, Status: status, LastTransitionTime: at})
}

// recorded is a pod as a real kubelet left it. The end-to-end suite writes these with BERTH_RECORD=1.
func recorded(t testing.TB, name string) *corev1.Pod {
	text, err := os.ReadFile("testdata/" + name + ".yaml")
	pod := &corev1.Pod{}
	if err == nil {
		err = yaml.UnmarshalStrict(text, pod)
	}
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

// ran adds instance 0 on n1, with a pod whose status is a recorded one.
func (s *scene) ran(name string) (*corev1.Pod, *cluster.Volume) {
	was := recorded(s.t, name)
	s.spec.Template.Spec.RestartPolicy = was.Spec.RestartPolicy
	pod, v := s.run(0)
	pod.Status, pod.Generation = was.Status, was.Generation
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = was.DeletionTimestamp, was.DeletionGracePeriodSeconds
	return pod, v
}

func (s *scene) world() *World {
	if s.Problem == nil {
		s.revise()
	}
	machines := map[string]cluster.Machine{}
	s.Fleet, s.Volumes = nil, nil
	for _, name := range slices.Sorted(maps.Keys(s.ledgers)) {
		machines[name] = cluster.Machine{
			Inventory: inventory.Of(s.ledgers[name]), Object: s.Nodes[name], AgentDown: s.down[name],
		}
		s.Fleet = append(s.Fleet, machines[name])
	}
	for _, v := range s.made {
		if v.Machine = machines[v.NodeName]; v.Inventory != nil {
			v.Reservation = v.ForClaim(v.Claim.UID)
		}
		s.Volumes = append(s.Volumes, *v)
	}
	return &s.World
}

func (s *scene) decide() *Plan { return Decide(s.world(), now) }

// words puts actions in a form that a table can state.
func words(lists ...[]plan.Action) (all []string) {
	for _, action := range slices.Concat(lists...) {
		all = append(all, wordsFor(action))
	}
	return all
}

func wordsFor(action plan.Action) string {
	switch a := action.(type) {
	case plan.GiveUpClaim:
		if a.Successor > 0 {
			return fmt.Sprintf("supersede %s by %d (%s)", a.Claim.Name, a.Successor, a.Cause)
		}
		return fmt.Sprintf("delete %s (%s)", a.Claim.Name, a.Cause)
	case plan.Create:
		if a.Object.GetLabels()[berth.LabelHook] != "" {
			return "run " + a.Object.GetName()
		}
		return "create " + a.Object.GetName()
	case plan.Patch:
		return wordsForPatch(a)
	case plan.Annotate:
		if _, isPV := a.Object.(*corev1.PersistentVolume); isPV &&
			maps.Equal(a.Values, map[string]string{berth.AnnotationReleaseOrder: ""}) {
			return "withdraw the order on " + a.Object.GetName()
		}
		return fmt.Sprint("annotate ", a.Object.GetName(), " ", a.Values)
	case plan.DeletePod:
		if a.Force {
			return "force " + a.Pod.Name
		}
		return "delete " + a.Pod.Name
	case plan.DeleteUnchanged:
		if _, isTask := a.Object.(*berth.StatefulTask); isTask {
			return "expire " + a.Object.GetName()
		}
		return "withdraw " + a.Object.GetName()
	case plan.EvictPod:
		return "evict " + a.Pod.Name
	case plan.RemoveFinalizer:
		if a.Name == berth.FinalizerOutcome {
			return "release " + a.Object.GetName()
		}
	}
	return fmt.Sprintf("%T", action)
}

// wordsForPatch goes by what has changed.
func wordsForPatch(p plan.Patch) string {
	name := p.Object.GetName()
	switch c, isClaim := p.Changed.(*corev1.PersistentVolumeClaim); {
	case isClaim && claims.Bytes(c) != claims.Bytes(p.Object.(*corev1.PersistentVolumeClaim)):
		return "grow " + name + " to " + c.Spec.Resources.Requests.Storage().String()
	case p.Object.GetLabels()[berth.LabelMember] != "" && p.Changed.GetLabels()[berth.LabelMember] == "":
		return "dismiss " + name
	case metav1.GetControllerOf(p.Object) == nil && metav1.GetControllerOf(p.Changed) != nil:
		return "adopt " + name
	default:
		return p.Verb + " " + name
	}
}

// decision is a row of a table: a scene, the task's Ready reason with a part of its message, and all its writes.
type decision struct {
	name   string
	given  func(*scene)
	reason string
	says   string
	does   []string
	also   func(Gomega, *Plan)
}

func decisions(t *testing.T, table []decision) {
	for _, row := range table {
		t.Run(row.name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(t)
			row.given(s)
			p := s.decide()
			ready := meta.FindStatusCondition(p.Status.Conditions, berth.ConditionReady)
			g.Expect(p.Needs).To(BeZero())
			g.Expect(words(p.Lists()...)).To(Equal(row.does), ready.Message)
			g.Expect(ready.Reason).To(Equal(row.reason), ready.Message)
			g.Expect(ready.Message).To(ContainSubstring(row.says))
			if row.also != nil {
				row.also(g, p)
			}
		})
	}
}

func does(actions ...string) []string { return actions }

// created lists the objects of one kind that a plan creates.
func created[T plan.Object](p *Plan) (objects []T) {
	for _, create := range plan.All[plan.Create](slices.Concat(p.Lists()...)) {
		if object, is := create.Object.(T); is {
			objects = append(objects, object)
		}
	}
	return objects
}

func createdPod(p *Plan) *corev1.Pod { return cmp.Or(created[*corev1.Pod](p)...) }

func deleted() *metav1.Time { return ptr.To(ago(time.Second)) }

package move

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/pools"
	"berth.dev/berth/internal/core/volumes"
)

const answer = 30 * time.Second

// scene is nodes a and b, each with a disk of 100Mi. Pod web runs on a, with the claim data of 10Mi.
type scene struct {
	*Cluster
	ledgers map[string]*berth.DiskLedger
	nodes   map[string]*corev1.Node
	// down names the agents that do not run.
	down   map[string]bool
	pool   *berth.DiskPool
	op     *berth.VolumeOperation
	now    time.Time
	idle   time.Duration
	denied string
	serial int

	uninstalling bool
}

type changes []func(*scene)

func newScene(changes ...func(*scene)) *scene {
	s := &scene{
		Cluster: NewCluster(), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		ledgers: map[string]*berth.DiskLedger{}, nodes: map[string]*corev1.Node{}, down: map[string]bool{},
		pool: &berth.DiskPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Spec: berth.DiskPoolSpec{
			Disks: []berth.DiskRule{{Name: "rule", Type: berth.DiskPath, Path: "/mnt/*"}},
		}},
	}
	s.Pools = map[string]cluster.Pool{
		"pool": {DiskPool: s.pool, Class: &storagev1.StorageClass{Provisioner: berth.Provisioner}},
	}
	s.addNode("a")
	s.addNode("b")
	s.addVolume("a", "data", 10)
	s.addPod("web", "a", "data")
	s.ask(berth.VolumeOperationSpec{Move: &berth.MoveOperation{Namespace: "ns", Claims: []string{"data"}}})
	for _, change := range changes {
		change(s)
	}
	return s
}

func (s *scene) ask(spec berth.VolumeOperationSpec) {
	s.op = &berth.VolumeOperation{Spec: spec}
	s.op.Name, s.op.UID, s.op.CreationTimestamp = "op", "op", metav1.NewTime(s.now)
}

func (s *scene) newID() berth.VolumeID {
	s.serial++
	return berth.VolumeID(fmt.Sprintf("v-%020x", s.serial))
}

func (s *scene) addNode(name string) {
	node := &corev1.Node{}
	node.Name, node.Labels = name, map[string]string{corev1.LabelHostname: name}
	node.Status.Allocatable = corev1.ResourceList{
		corev1.ResourcePods: resource.MustParse("10"), corev1.ResourceCPU: resource.MustParse("2"),
	}
	l := &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid"}}
	l.Spec = berth.DiskLedgerSpec{Epoch: "uid.1", Hostname: name, Rules: pools.Rules(s.pool, nil)}
	l.Status.ObservedEpoch, l.Status.Protocol = l.Spec.Epoch, berth.Protocol
	l.Status.Capabilities = []berth.Capability{berth.CapabilityCopy}
	l.Status.Copier = berth.Peer{Address: name, Fingerprint: name}
	s.nodes[name], s.ledgers[name] = node, l
	s.addDisk(name, "1")
}

func (s *scene) addDisk(node, name string) {
	status := &s.ledgers[node].Status
	status.Disks = append(status.Disks, berth.DiskStatus{
		ID: node + name, Path: "/mnt/" + name, Pool: "pool", Rule: "rule", Type: berth.DiskPath, State: berth.DiskHealthy,
		Filesystem: node + name, CapacityBytes: 100 * bytesize.Mi, SharedBytes: 100 * bytesize.Mi,
	})
}

func storage(mebibytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: volumes.Quantity(mebibytes * bytesize.Mi)}
}

func (s *scene) addVolume(node, name string, mebibytes int64) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{}
	claim.Namespace, claim.Name, claim.UID = "ns", name, types.UID(name)
	claim.Labels, claim.Annotations = map[string]string{}, map[string]string{}
	claim.Spec.Resources.Requests, claim.Status.Phase = storage(mebibytes), corev1.ClaimBound
	l := s.ledgers[node]
	r := berth.Reservation{
		ID: s.newID(), State: berth.Committed, Pool: "pool", Disk: node + "1", Path: "/mnt/1", Bytes: mebibytes * bytesize.Mi,
		Claim: claims.Ref(claim), PV: claim.UID, ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	}
	l.Spec.Reservations = append(l.Spec.Reservations, r)
	l.Status.Volumes = append(l.Status.Volumes,
		berth.VolumeStatus{ID: r.ID, Disk: r.Disk, Bytes: r.Bytes, State: berth.VolumeMade})
	pv := volumes.New(l, &r, nil)
	pv.UID, pv.Status.Phase, claim.Spec.VolumeName = r.PV, corev1.VolumeBound, pv.Name
	s.Claims[claim.UID], s.PVs[pv.Name] = claim, pv
	return claim
}

func (s *scene) addPod(name, node string, claimNames ...string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}}}
	pod.Namespace, pod.Name, pod.UID = "ns", name, types.UID(s.newID())
	pod.Labels, pod.CreationTimestamp = map[string]string{"app": name}, metav1.NewTime(s.now)
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	for _, claim := range claimNames {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	s.Pods = append(s.Pods, pod)
	return pod
}

// observed indexes the ledgers as they are now.
func (s *scene) observed() *Cluster {
	s.Fleet = nil
	for _, name := range slices.Sorted(maps.Keys(s.ledgers)) {
		s.Fleet = append(s.Fleet, cluster.Machine{
			Inventory: inventory.Of(s.ledgers[name].DeepCopy()), Object: s.nodes[name], AgentDown: s.down[name],
		})
	}
	return s.Cluster
}

func (s *scene) options() Options { return Options{Answer: answer, Now: s.now, NewID: s.newID} }

func (s *scene) claim() *corev1.PersistentVolumeClaim { return s.Claims["data"] }
func (s *scene) pv() *corev1.PersistentVolume         { return s.PVs["pvc-data"] }
func (s *scene) source() *berth.Reservation           { return &s.ledgers["a"].Spec.Reservations[0] }
func (s *scene) report(node string) *berth.VolumeStatus {
	return &s.ledgers[node].Status.Volumes[0]
}

// disk is one of a's.
func (s *scene) disk(i int) *berth.DiskStatus { return &s.ledgers["a"].Status.Disks[i] }

// home is the node and disk that a claim's PersistentVolume points at.
func (s *scene) home(claim string) string {
	at, _ := volumes.Locate(s.PVs["pvc-"+claim])
	return at.Node + ":" + at.Path
}

func notReady(node string) func(*scene) {
	return func(s *scene) {
		s.nodes[node].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	}
}

func secondDisk(s *scene) { s.addDisk("a", "2") }
func noPods(s *scene)     { s.Pods = nil }
func cancel(s *scene)     { s.op = nil }

// withLog gives the pod a second volume.
func withLog(s *scene) {
	s.addVolume("a", "log", 10)
	s.Pods = nil
	s.addPod("web", "a", "data", "log")
}

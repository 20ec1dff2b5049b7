// Package stage plays moves, rollbacks and drains through the real decisions, with no API server.
package stage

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
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/pools"
	"berth.dev/berth/internal/core/route"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/core/volumes"
)

// Scene is nodes a and b, each with a disk of 100Mi. Pod web runs on a, with the claim data of 10Mi.
type Scene struct {
	*route.Cluster
	Ledgers map[string]*berth.DiskLedger
	Nodes   map[string]*corev1.Node
	// Down names the agents that do not run.
	Down   map[string]bool
	Pool   *berth.DiskPool
	Op     *berth.VolumeOperation
	Now    time.Time
	Denied string
	serial int

	Uninstalling bool
	// Ahead counts the earlier operations that wait for a turn.
	Ahead int
	// Notices are the events of the rounds so far.
	Notices  []notice.Notice
	memories map[string]transfer.Memory
}

type Changes []func(*Scene)

func New(changes ...func(*Scene)) *Scene {
	s := &Scene{
		Cluster: route.NewCluster(), Now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		Ledgers: map[string]*berth.DiskLedger{}, Nodes: map[string]*corev1.Node{}, Down: map[string]bool{},
		memories: map[string]transfer.Memory{},
		Pool: &berth.DiskPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Spec: berth.DiskPoolSpec{
			Disks: []berth.DiskRule{{Name: "rule", Type: berth.DiskPath, Path: "/mnt/*"}},
		}},
	}
	s.Pools = map[string]cluster.Pool{
		"pool": {DiskPool: s.Pool, Class: &storagev1.StorageClass{Provisioner: berth.Provisioner}},
	}
	s.AddNode("a")
	s.AddNode("b")
	s.AddVolume("a", "data", 10)
	s.AddPod("web", "a", "data")
	s.Ask(berth.VolumeOperationSpec{Move: &berth.MoveOperation{Namespace: "ns", Claims: []string{"data"}}})
	for _, change := range changes {
		change(s)
	}
	return s
}

func (s *Scene) Ask(spec berth.VolumeOperationSpec) {
	s.Op = &berth.VolumeOperation{Spec: spec}
	s.Op.Name, s.Op.UID, s.Op.CreationTimestamp = "op", "op", metav1.NewTime(s.Now)
}

func (s *Scene) newID() berth.VolumeID {
	s.serial++
	return berth.VolumeID(fmt.Sprintf("v-%020x", s.serial))
}

func (s *Scene) AddNode(name string) {
	node := &corev1.Node{}
	node.Name, node.Labels = name, map[string]string{corev1.LabelHostname: name}
	node.Status.Allocatable = corev1.ResourceList{
		corev1.ResourcePods: resource.MustParse("10"), corev1.ResourceCPU: resource.MustParse("2"),
	}
	l := &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid"}}
	l.Spec = berth.DiskLedgerSpec{Epoch: "uid.1", Hostname: name, Rules: pools.Rules(s.Pool, nil)}
	l.Status.ObservedEpoch, l.Status.Protocol = l.Spec.Epoch, berth.Protocol
	l.Status.Capabilities = []berth.Capability{berth.CapabilityCopy}
	l.Status.Copier = berth.Peer{Address: name, Fingerprint: name}
	s.Nodes[name], s.Ledgers[name] = node, l
	s.AddDisk(name, "1")
}

func (s *Scene) AddDisk(node, name string) {
	status := &s.Ledgers[node].Status
	status.Disks = append(status.Disks, berth.DiskStatus{
		ID: node + name, Path: "/mnt/" + name, Pool: "pool", Rule: "rule", Type: berth.DiskPath, State: berth.DiskHealthy,
		Filesystem: node + name, CapacityBytes: 100 * bytesize.Mi, SharedBytes: 100 * bytesize.Mi,
	})
}

func Storage(mebibytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: volumes.Quantity(mebibytes * bytesize.Mi)}
}

func (s *Scene) AddVolume(node, name string, mebibytes int64) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{}
	claim.Namespace, claim.Name, claim.UID = "ns", name, types.UID(name)
	claim.Labels, claim.Annotations = map[string]string{}, map[string]string{}
	claim.Spec.Resources.Requests, claim.Status.Phase = Storage(mebibytes), corev1.ClaimBound
	l := s.Ledgers[node]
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

func (s *Scene) AddPod(name, node string, claimNames ...string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}}}
	pod.Namespace, pod.Name, pod.UID = "ns", name, types.UID(s.newID())
	pod.Labels, pod.CreationTimestamp = map[string]string{"app": name}, metav1.NewTime(s.Now)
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

// Observed indexes the ledgers as they are now.
func (s *Scene) Observed() *route.Cluster {
	s.Fleet = nil
	for _, name := range slices.Sorted(maps.Keys(s.Ledgers)) {
		s.Fleet = append(s.Fleet, cluster.Machine{
			Inventory: inventory.Of(s.Ledgers[name].DeepCopy()), Object: s.Nodes[name], AgentDown: s.Down[name],
		})
	}
	return s.Cluster
}

func (s *Scene) Options() plan.Options {
	return plan.Options{Timeouts: plan.DefaultTimeouts, Now: s.Now, NewID: s.newID}
}

func (s *Scene) Claim() *corev1.PersistentVolumeClaim { return s.Claims["data"] }
func (s *Scene) PV() *corev1.PersistentVolume         { return s.PVs["pvc-data"] }
func (s *Scene) Source() *berth.Reservation           { return &s.Ledgers["a"].Spec.Reservations[0] }
func (s *Scene) Report(node string) *berth.VolumeStatus {
	return &s.Ledgers[node].Status.Volumes[0]
}

// Read is the word of a's agent on the copy from the claim data.
func (s *Scene) Read() *berth.CopyStatus { return &s.Report("a").Reads[0] }

// Disk is one of a's.
func (s *Scene) Disk(i int) *berth.DiskStatus { return &s.Ledgers["a"].Status.Disks[i] }

// Home is the node and disk that a claim's PersistentVolume points at.
func (s *Scene) Home(claim string) string {
	at, _ := volumes.Locate(s.PVs["pvc-"+claim])
	return at.Node + ":" + at.Path
}

func NotReady(node string) func(*Scene) {
	return func(s *Scene) {
		s.Nodes[node].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	}
}

func SecondDisk(s *Scene) { s.AddDisk("a", "2") }
func NoPods(s *Scene)     { s.Pods = nil }
func Cancel(s *Scene)     { s.Op = nil }

// WithLog gives the pod a second volume.
func WithLog(s *Scene) {
	s.AddVolume("a", "log", 10)
	s.Pods = nil
	s.AddPod("web", "a", "data", "log")
}

// WithSnapshot puts a snapshot of the claim data beside it.
func WithSnapshot(s *Scene) {
	r := berth.Reservation{
		ID: "v-monday", State: berth.Committed, Pool: "pool", Disk: "a1", Path: "/mnt/1", Bytes: bytesize.Mi,
		Claim:    berth.ClaimRef{Namespace: "ns"},
		Snapshot: &berth.Snapshot{Handle: "v-monday", Name: "monday", Claim: "data", KeepOn: berth.KeepNearest},
	}
	s.Ledgers["a"].Spec.Reservations = append(s.Ledgers["a"].Spec.Reservations, r)
	s.Agents()
}

func RollingBack(s *Scene) {
	WithSnapshot(s)
	s.Op.Spec.Move.Rollbacks = []berth.Rollback{{Claim: "data", Handle: "v-monday", Request: "monday"}}
}

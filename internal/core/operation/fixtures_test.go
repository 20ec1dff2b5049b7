package operation

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

const id berth.VolumeID = "v-00000000000000000001"

var (
	now     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	theOne  = &berth.NodeVolumes{Node: "a", Volumes: []berth.VolumeID{id}}
	purge   = berth.VolumeOperationSpec{Purge: theOne}
	forget  = berth.VolumeOperationSpec{Forget: theOne}
	sources = []berth.VolumeSource{{ID: id, Node: "a"}}
	toTask  = berth.VolumeOperationSpec{Restore: &berth.RestoreOperation{Volumes: sources, ToTask: true}}
	toClaim = berth.VolumeOperationSpec{Restore: &berth.RestoreOperation{Volumes: sources}}
)

// scene is node a, with the one volume of task db's running instance. Its methods change that.
type scene struct {
	World
	ledger *berth.DiskLedger
	node   *corev1.Node
	others []cluster.Machine
	task   *berth.StatefulTask
	claim  *corev1.PersistentVolumeClaim
	pv     *corev1.PersistentVolume
	ids    int
}

func newScene(changes ...func(*scene)) *scene {
	s := &scene{node: &corev1.Node{}, task: &berth.StatefulTask{}}
	s.task.Spec.Volumes, s.task.Status.Instances = []berth.TaskVolume{{Name: "data"}}, []berth.InstanceStatus{{}}
	s.Tasks = map[types.NamespacedName]*berth.StatefulTask{{Namespace: "ns", Name: "db"}: s.task}
	s.Claims = map[types.UID]*corev1.PersistentVolumeClaim{}
	s.claim = s.addClaim(0)
	s.ledger = &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "uid"}}
	s.ledger.Spec = berth.DiskLedgerSpec{Epoch: "uid.1", Reservations: []berth.Reservation{{
		ID: id, State: berth.Committed, Pool: "pool", Disk: "d-1", Path: "/mnt/a", Bytes: 10,
		Claim: claims.Ref(s.claim), PV: "pv", ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	}}}
	s.ledger.Status.Protocol = berth.Protocol
	s.ledger.Status.Disks = []berth.DiskStatus{{ID: "d-1", Path: "/mnt/a", Pool: "pool", State: berth.DiskHealthy}}
	s.ledger.Status.Volumes = []berth.VolumeStatus{{ID: id, Disk: "d-1", Bytes: 10, State: berth.VolumeMade}}
	s.pv = volumes.New(s.ledger, &s.ledger.Spec.Reservations[0], nil)
	s.pv.UID, s.pv.Status.Phase = "pv", corev1.VolumeBound
	s.PVs = map[berth.VolumeID][]*corev1.PersistentVolume{id: {s.pv}}
	for _, change := range changes {
		change(s)
	}
	return s
}

func (s *scene) addClaim(incarnation int32) *corev1.PersistentVolumeClaim {
	c := claims.New("ns", claims.Instance{Task: "db", Incarnation: incarnation}, s.task.Spec.Volumes[0])
	c.UID, c.Spec.VolumeName = types.UID(fmt.Sprint("claim", len(s.Claims), c.Name, len(s.PVs))), "bound"
	s.Claims[c.UID] = c
	return c
}

func retained(s *scene) {
	delete(s.Claims, s.claim.UID)
	s.pv.Status.Phase = corev1.VolumeReleased
	s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
}

func trashed(s *scene) {
	delete(s.Claims, s.claim.UID)
	clear(s.PVs)
	r := &s.ledger.Spec.Reservations[0]
	r.State, r.Release = berth.Released, &berth.Release{Action: berth.ActionTrash}
}

func unlisted(s *scene) {
	ref := claims.Ref(s.claim)
	s.ledger.Spec.Reservations, s.ledger.Status.Volumes[0].Claim = nil, &ref
}

func orphaned(s *scene) {
	trashed(s)
	unlisted(s)
}

func nodeLost(s *scene)    { s.node = nil }
func diskMissing(s *scene) { s.ledger.Status.Disks[0].State = berth.DiskMissing }
func noTask(s *scene)      { clear(s.Tasks) }
func superseded(s *scene)  { s.claim.Annotations[berth.AnnotationSupersededBy] = "1" }
func successor(s *scene)   { s.addClaim(1) }

// seenOnB puts the disk in a second node too.
func seenOnB(s *scene) {
	l := &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: "b"}, Status: *s.ledger.Status.DeepCopy()}
	s.others = append(s.others, cluster.Machine{Inventory: inventory.Of(l), Object: &corev1.Node{}})
}

func (s *scene) world() *World {
	s.Fleet = slices.Clone(s.others)
	if s.ledger != nil {
		s.Fleet = append(s.Fleet, cluster.Machine{Inventory: inventory.Of(s.ledger), Object: s.node})
	}
	return &s.World
}

// step decides one step and carries out all of it but the status.
func (s *scene) step(op *berth.VolumeOperation) *Step {
	step := Next(op, s.world(), now, func() berth.VolumeID {
		s.ids++
		return berth.VolumeID(fmt.Sprint("new", s.ids))
	})
	for _, action := range step.Actions {
		switch a := action.(type) {
		case plan.DeleteClaim:
			delete(s.Claims, a.Claim.UID)
		case plan.DeletePV:
			clear(s.PVs)
		case plan.CreateClaim:
			a.Claim.UID = types.UID("made-" + a.Claim.Name)
			s.Claims[a.Claim.UID] = a.Claim
		case plan.UpdateLedger:
			s.ledger = a.Ledger
		}
	}
	return step
}

// run takes an operation as far as it goes. The manager crashes before each write of the status, so
// every step is taken twice.
func (s *scene) run(op *berth.VolumeOperation) *metav1.Condition {
	for i := 0; i < 8 && !Finished(op); i++ {
		s.step(op)
		op.Status = s.step(op).Status
	}
	return meta.FindStatusCondition(op.Status.Conditions, berth.ConditionComplete)
}

package lifecycle_test

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

func idOf(pv *corev1.PersistentVolume) berth.VolumeID {
	return berth.VolumeID(pv.Annotations[berth.AnnotationVolumeID])
}

// changePV patches a PersistentVolume if it is still as it was read.
func (m *model) changePV(pv *corev1.PersistentVolume, change func(*corev1.PersistentVolume)) bool {
	if pv == nil || !slices.Contains(m.pvs, pv) {
		return false
	}
	changed := pv.DeepCopy()
	change(changed)
	if changed.DeletionTimestamp != nil && len(changed.Finalizers) == 0 && changed.Status.Phase != corev1.VolumeBound {
		changed = nil
	}
	m.pvs = replaced(m.pvs, pv, changed)
	return true
}

func (m *model) changeClaim(c *corev1.PersistentVolumeClaim, change func(*corev1.PersistentVolumeClaim)) bool {
	if !slices.Contains(m.claims, c) {
		return false
	}
	changed := c.DeepCopy()
	change(changed)
	m.claims = replaced(m.claims, c, changed)
	return true
}

// bind is Kubernetes' volume controller, and the pods, which write as soon as they can.
func (m *model) bind() {
	for _, pv := range m.pvs {
		c, phase := m.claim(lifecycle.ClaimOf(pv).UID), corev1.VolumeReleased
		if c != nil && (c.Spec.VolumeName == "" || c.Spec.VolumeName == pv.Name) {
			phase = corev1.VolumeBound
			delete(m.copies, pv.UID)
			m.bindClaim(c, pv)
		}
		if pv.Status.Phase != phase {
			m.changePV(pv, func(pv *corev1.PersistentVolume) { pv.Status.Phase = phase })
		}
	}
}

func (m *model) bindClaim(c *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	if c.Spec.VolumeName == "" {
		m.changeClaim(c, func(c *corev1.PersistentVolumeClaim) {
			c.Spec.VolumeName, c.Status.Phase, c.Status.Capacity = pv.Name, corev1.ClaimBound, pv.Spec.Capacity
		})
	}
	if f := m.folder(idOf(pv)); f != nil && !f.trashed {
		f.hasData = true
	}
}

func (m *model) ask() {
	var pod []types.UID
	for range 1 + m.random.IntN(2) {
		c := newClaim(fmt.Sprint("c", m.next()), int64(20+10*m.random.IntN(4)))
		if m.oneIn(8) {
			c.Annotations[berth.AnnotationRevocable] = "true"
		}
		m.claims, pod = replaced(m.claims, nil, c), append(pod, c.UID)
	}
	m.pods = append(m.pods, pod)
}

func (m *model) wait() {
	m.now = m.now.Add([]time.Duration{time.Minute, 2 * time.Hour}[m.random.IntN(2)])
}

// deleteClaim is a person's doing, or a retention policy's, which first leaves its order.
func (m *model) deleteClaim() {
	c := pick(m, m.claims)
	if c == nil {
		return
	}
	if m.oneIn(3) {
		m.changePV(m.pv(c.Spec.VolumeName), orderErase)
	}
	m.claims = replaced(m.claims, c, nil)
}

func orderErase(pv *corev1.PersistentVolume) {
	pv.Annotations[berth.AnnotationReleaseOrder] = string(berth.CauseWhenDeleted)
}

func (m *model) growClaim() {
	if c := pick(m, m.claims); c != nil && c.Spec.VolumeName != "" {
		m.changeClaim(c, func(c *corev1.PersistentVolumeClaim) { c.Spec.Resources.Requests = storage(70) })
	}
}

func (m *model) retain() {
	m.changePV(pick(m, m.pvs), func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

func (m *model) deletePV() {
	m.changePV(pick(m, m.pvs), func(pv *corev1.PersistentVolume) { pv.DeletionTimestamp = &metav1.Time{} })
}

// copyPV applies an earlier PersistentVolume under another name: with a new claim that binds it, or
// with none and an order to erase that nobody gave.
func (m *model) copyPV() {
	saved := pick(m, m.past[m.random.IntN(len(m.past))].pvs)
	if saved == nil {
		return
	}
	pv, name := saved.DeepCopy(), fmt.Sprint("copy", m.next())
	pv.Name, pv.UID, pv.DeletionTimestamp, pv.Status.Phase = name, types.UID(name), nil, corev1.VolumePending
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	if m.oneIn(2) {
		pv.Spec.ClaimRef.Name, pv.Spec.ClaimRef.UID = name, pv.UID
		m.claims = replaced(m.claims, nil, newClaim(name, 1))
	} else {
		orderErase(pv)
	}
	m.pvs, m.copies[pv.UID] = replaced(m.pvs, nil, pv), true
}

func (m *model) createLedger(spec berth.DiskLedgerSpec) {
	version := strconv.Itoa(m.next())
	m.ledger = &berth.DiskLedger{Spec: spec}
	m.ledger.Name, m.ledger.UID, m.ledger.ResourceVersion = nodeName, types.UID(version), version
}

// loseLedger leaves an empty one, or one from a backup that orders every volume erased.
func (m *model) loseLedger() {
	var spec berth.DiskLedgerSpec
	if m.oneIn(2) {
		spec = *m.stale().ledger.Spec.DeepCopy()
	}
	for _, r := range cluster.Pointers(spec.Reservations) {
		r.State, r.Release = berth.Released, &berth.Release{Action: berth.ActionErase, Cause: berth.CausePurged}
	}
	m.createLedger(spec)
}

// operate plays a VolumeOperation on any volume, unclaimed or not, until it ends or has to wait.
func (m *model) operate() {
	f := pick(m, m.folders)
	if f == nil {
		return
	}
	op := &berth.VolumeOperation{}
	if m.oneIn(2) {
		op.Spec.Purge = &berth.NodeVolumes{Node: nodeName, Volumes: []berth.VolumeID{f.id}}
	} else {
		op.Spec.Restore = &berth.RestoreOperation{Volumes: []berth.VolumeSource{{ID: f.id, Node: nodeName}}}
	}
	for steps := 0; steps < 4 && !operation.Finished(op); steps++ {
		step := operation.Next(op, m.operationWorld(), m.now, m.newID)
		for _, create := range plan.All[plan.CreateClaim](step.Actions) {
			c := create.Claim
			c.UID = types.UID(fmt.Sprint("restored", m.next()))
			m.claims = replaced(m.claims, nil, c)
		}
		for _, l := range step.Ledgers {
			if op.Spec.Purge != nil {
				m.checkPurge(f.id)
			}
			m.updateSpec(l)
		}
		op.Status = step.Status
	}
}

func (m *model) operationWorld() *operation.World {
	w := &operation.World{
		Fleet: []cluster.Machine{{Inventory: inventory.Of(m.ledger), Object: node}}, Pools: thePools,
		PVs: map[berth.VolumeID][]*corev1.PersistentVolume{}, Claims: map[types.UID]*corev1.PersistentVolumeClaim{},
	}
	for _, pv := range m.pvs {
		at, _ := volumes.Locate(pv)
		w.PVs[at.ID] = append(w.PVs[at.ID], pv)
	}
	for _, c := range m.claims {
		w.Claims[c.UID] = c
	}
	return w
}

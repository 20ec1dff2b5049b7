package lifecycle_test

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

// round gives everyone one turn, with no fault.
func (m *model) round() {
	m.decide(0, func() store { return m.store })
	m.write(0, len(m.pending[0]))
	m.remember()
	m.agentPass(len(m.past)-1, true)
	m.bind()
	m.remember()
}

// decide reads and plans as the ledger controller does. Each kind has a cache of its own.
func (m *model) decide(manager int, cache func() store) {
	cached := store{cache().ledger, cache().pvs, cache().claims}
	w := lifecycle.NewWorld(nodeName)
	w.Node, w.Pools, w.Ledger = node, thePools, cached.ledger
	for _, pv := range cached.pvs {
		w.PVs[pv.Name] = pv
	}
	for _, c := range cached.claims {
		w.Claims[c.UID] = c
	}
	m.addDemands(w)
	for ledgerConfirmed := false; ; ledgerConfirmed = true {
		plan, err := lifecycle.Decide(w, timing, m.now, m.newID)
		switch {
		case err != nil:
			m.violate("off the table: %v", err)
			return
		case len(plan.Unconfirmed) == 0:
			m.pending[manager] = m.writesOf(w.Ledger, plan)
			return
		case !ledgerConfirmed:
			w.Ledger = m.ledger
		default:
			m.confirm(w, plan.Unconfirmed)
		}
	}
}

func (m *model) addDemands(w *lifecycle.World) {
	for _, pod := range m.pods {
		var wanted []*corev1.PersistentVolumeClaim
		for _, uid := range pod {
			if c := w.Claims[uid]; c != nil && c.Spec.VolumeName == "" && w.PVs[volumes.Name(uid)] == nil {
				wanted = append(wanted, c)
			}
		}
		if len(wanted) == len(pod) {
			w.Demands = append(w.Demands, demandFor(wanted...))
		}
	}
}

func (m *model) confirm(w *lifecycle.World, lookups []lifecycle.Lookup) {
	for _, lookup := range lookups {
		delete(w.PVs, lookup.PV)
		delete(w.Claims, lookup.Claim.UID)
		if pv := m.pv(lookup.PV); pv != nil {
			w.PVs[pv.Name] = pv
		}
		if c := m.claim(lookup.Claim.UID); c != nil {
			w.Claims[c.UID] = c
		}
		w.Confirmed[lookup] = true
	}
}

// writesOf lists a plan's effects in the controller's order.
func (m *model) writesOf(read *berth.DiskLedger, p *lifecycle.Plan) (writes []func() bool) {
	l := p.Ledger
	if !reflect.DeepEqual(read.Spec.DeepCopy(), &l.Spec) {
		writes = append(writes, func() bool { return m.updateSpec(l) })
	}
	for i := range l.Spec.Reservations {
		if r := &l.Spec.Reservations[i]; slices.Contains(p.Publish, r.ID) {
			writes = append(writes, func() bool { return m.createPV(l, r) })
		}
	}
	if len(p.Publish) > 0 {
		writes = append(writes, func() bool { return m.updateSpec(l) })
	}
	patch := func(pv *corev1.PersistentVolume, change func(*corev1.PersistentVolume)) {
		writes = append(writes, func() bool { return m.changePV(pv, change) })
	}
	for _, action := range p.Actions {
		switch a := action.(type) {
		case plan.AddFinalizer:
			patch(a.Object.(*corev1.PersistentVolume), func(pv *corev1.PersistentVolume) { pv.Finalizers = []string{a.Name} })
		case plan.RemoveFinalizer:
			patch(a.Object.(*corev1.PersistentVolume), func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
		case plan.DiscardPV:
			patch(a.PV, func(pv *corev1.PersistentVolume) { pv.Finalizers, pv.DeletionTimestamp = nil, &metav1.Time{} })
		case plan.Resize:
			patch(a.PV, func(pv *corev1.PersistentVolume) { pv.Spec.Capacity = storage(a.Bytes) })
			writes = append(writes, func() bool {
				return m.changeClaim(a.Claim, func(c *corev1.PersistentVolumeClaim) { c.Status.Capacity = storage(a.Bytes) })
			})
		}
	}
	return writes
}

func (m *model) write(manager, count int) {
	for ; count > 0 && len(m.pending[manager]) > 0; count-- {
		write := m.pending[manager][0]
		m.pending[manager] = m.pending[manager][1:]
		if !write() {
			m.pending[manager] = nil
		}
	}
}

// updateSpec is the compare-and-swap.
func (m *model) updateSpec(l *berth.DiskLedger) bool {
	if l.ResourceVersion != m.ledger.ResourceVersion {
		m.seen["conflict"]++
		return false
	}
	m.checkUpdate(m.ledger, l)
	l.ResourceVersion = strconv.Itoa(m.next())
	l.Generation++
	stored := *l
	stored.Spec = *l.Spec.DeepCopy()
	m.ledger = &stored
	return true
}

func (m *model) createPV(l *berth.DiskLedger, r *berth.Reservation) bool {
	pv := volumes.New(l, r, nil)
	if m.pv(pv.Name) != nil {
		return false
	}
	if !m.made[r.ID] {
		m.violate("exists before use: %s has a PersistentVolume, and was never made", r.ID)
	}
	pv.UID, pv.CreationTimestamp = types.UID(fmt.Sprint("pv", m.next())), metav1.NewTime(m.now)
	m.pvs, r.PV = replaced(m.pvs, nil, pv), pv.UID
	return true
}

// agentPass does each reservation's duty, from the ledger as it was at some moment.
func (m *model) agentPass(moment int, reports bool) {
	m.agentSaw = moment
	l := m.past[moment].ledger
	if !l.Authentic() {
		return
	}
	status := berth.DiskLedgerStatus{
		ObservedGeneration: l.Generation, ObservedEpoch: l.Spec.Epoch, Protocol: berth.Protocol,
		Disks: []berth.DiskStatus{theDisk},
	}
	for i := range l.Spec.Reservations {
		r := &l.Spec.Reservations[i]
		state := m.doDuty(r, reported(l, r.ID))
		report := berth.VolumeStatus{ID: r.ID, Disk: r.Disk, Bytes: r.Bytes, State: state}
		if state == berth.VolumeTrashed {
			report.NeedsBytes = m.folder(r.ID).bytes
		}
		status.Volumes = append(status.Volumes, report)
	}
	for _, f := range m.folders {
		if reservation(l, f.id) == nil {
			claim := f.claim
			status.Volumes = append(status.Volumes, berth.VolumeStatus{
				ID: f.id, Disk: theDisk.ID, Bytes: f.bytes, FormerBytes: f.formerBytes, State: berth.VolumeOrphan, Claim: &claim,
			})
		}
	}
	if reports && l == m.ledger && !reflect.DeepEqual(&status, &l.Status) {
		stored := *l
		stored.Status, stored.ResourceVersion = status, strconv.Itoa(m.next())
		m.ledger = &stored
	}
}

func (m *model) doDuty(r *berth.Reservation, last berth.VolumeState) berth.VolumeState {
	f := m.folder(r.ID)
	switch duty := lifecycle.DutyFor(r, lifecycle.Folder{Exists: f != nil, Whole: f != nil, Reported: last}); duty {
	case lifecycle.DutyCreate:
		return m.createFolder(r)
	case lifecycle.DutyTakeOver:
		if f = m.folder(r.RestoreFrom); f == nil {
			return berth.VolumeFailed
		}
		m.seen[string(duty)]++
		f.id, f.claim, f.trashed, m.made[r.ID] = r.ID, r.Claim, false, true
		if r.Bytes > f.bytes {
			f.bytes, f.formerBytes = r.Bytes, 0
			m.checkDisk()
		}
		return berth.VolumeMade
	case lifecycle.DutyConfirm, lifecycle.DutyKeep:
		f.trashed = false
		return berth.VolumeMade
	case lifecycle.DutyRepeatFailure, lifecycle.DutyReportVanished:
		return berth.VolumeFailed
	case lifecycle.DutyReportLost:
		return berth.VolumeLost
	case lifecycle.DutyReportGone:
		return berth.VolumeGone
	case lifecycle.DutyEraseIfEmpty:
		if f.hasData {
			return berth.VolumeKept
		}
	case lifecycle.DutyTrash:
		if f.trashed = f.hasData; f.trashed {
			f.bytes, f.formerBytes = trashBytes, max(f.formerBytes, f.bytes)
			return berth.VolumeTrashed
		}
	case lifecycle.DutyErase:
	default:
		m.violate("the agent has the duty %s for %+v", duty, r)
	}
	m.checkErase(f)
	m.folders = replaced(m.folders, f, nil)
	return berth.VolumeGone
}

func (m *model) createFolder(r *berth.Reservation) berth.VolumeState {
	if m.diskFails {
		return berth.VolumeFailed
	}
	m.made[r.ID] = true
	m.folders = append(m.folders, &folder{id: r.ID, bytes: r.Bytes, claim: r.Claim, revocable: r.Revocable})
	m.checkDisk()
	return berth.VolumeMade
}

func reservation(l *berth.DiskLedger, id berth.VolumeID) *berth.Reservation {
	for i := range l.Spec.Reservations {
		if l.Spec.Reservations[i].ID == id {
			return &l.Spec.Reservations[i]
		}
	}
	return nil
}

func reported(l *berth.DiskLedger, id berth.VolumeID) berth.VolumeState {
	for i := range l.Status.Volumes {
		if l.Status.Volumes[i].ID == id {
			return l.Status.Volumes[i].State
		}
	}
	return ""
}

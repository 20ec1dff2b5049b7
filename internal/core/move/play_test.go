package move

import (
	"slices"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

func (s *scene) decide(g Gomega) *Step {
	step, _ := s.decideAsking(g)
	return step
}

// decideAsking gives a step all the readings that it asks for, and returns them in that order.
func (s *scene) decideAsking(g Gomega) (_ *Step, asked []Readings) {
	w := &World{Cluster: s.observed(), UID: "op", Operation: s.op, Idle: s.idle, Uninstalling: s.uninstalling}
	for {
		step, err := Next(w, s.options())
		g.Expect(err).NotTo(HaveOccurred())
		if step.Needs == 0 {
			return step, asked
		}
		asked = append(asked, step.Needs)
		if w.Has |= step.Needs; step.Needs&ReadEvictions != 0 {
			w.Denied = s.denied
		}
	}
}

// apply is the API server.
func (s *scene) apply(action plan.Action) {
	switch a := action.(type) {
	case plan.UpdateLedger:
		s.ledgers[a.Ledger.Name] = a.Ledger
	case plan.LabelClaim:
		a.Claim.Labels[berth.LabelMoving] = string(a.Operation)
	case plan.MarkPV:
		a.PV.Annotations[berth.AnnotationLeaving] = a.Mark
	case plan.RemovePV:
		delete(s.PVs, a.PV.Name)
	case plan.CreatePV:
		a.PV.UID, a.PV.CreationTimestamp = types.UID(s.newID()), metav1.NewTime(s.now)
		s.PVs[a.PV.Name] = a.PV
	case plan.HoldPod:
		a.Pod.Annotations = map[string]string{berth.AnnotationStoppedBy: string(a.Operation)}
	case plan.EvictPod:
		if s.denied == "" {
			a.Pod.DeletionTimestamp = &metav1.Time{Time: s.now}
		}
	case plan.DeletePod:
		a.Pod.DeletionTimestamp = &metav1.Time{Time: s.now}
	}
}

// agents do at once all that their ledgers order.
func (s *scene) agents() {
	for name, l := range s.ledgers {
		if s.down[name] {
			continue
		}
		for _, r := range cluster.Pointers(l.Spec.Reservations) {
			report := berth.VolumeStatus{ID: r.ID, Disk: r.Disk, Bytes: r.Bytes, State: s.stateOf(r), Copy: s.copyOf(r)}
			i := slices.IndexFunc(l.Status.Volumes, func(v berth.VolumeStatus) bool { return v.ID == r.ID })
			if i < 0 {
				i, l.Status.Volumes = len(l.Status.Volumes), append(l.Status.Volumes, report)
			}
			l.Status.Volumes[i] = report
		}
	}
}

func (s *scene) stateOf(r *berth.Reservation) berth.VolumeState {
	switch {
	case r.State == berth.Released:
		return berth.VolumeTrashed
	case r.Leaving() && r.Move.Phase != berth.MoveCopying:
		return berth.VolumeClosed
	case r.Arriving() && r.Move.Phase != berth.MoveGiven:
		return berth.VolumeFilling
	default:
		return berth.VolumeMade
	}
}

func (s *scene) copyOf(r *berth.Reservation) *berth.CopyStatus {
	if r.Move == nil {
		return nil
	}
	status := &berth.CopyStatus{To: r.Move.To.Volume}
	if r.Fill != nil {
		status.Token = "filled"
	} else if r.Leaving() {
		status.Token, status.Passes, status.CaughtUp, status.TotalBytes = r.Move.Token, 1, true, r.Bytes
	} else if from := s.observed().machine(r.Move.From.Node); from.Inventory != nil {
		if source := from.Reservation(r.Move.From.Volume); source != nil && source.Move != nil &&
			source.Move.Phase == berth.MoveLastPass {
			status.Token = source.Move.Token
		}
	}
	return status
}

// kubernetes binds volumes, ends the pods that are stopping, and makes each again once it has gone.
func (s *scene) kubernetes() {
	for _, pv := range s.PVs {
		pv.Status.Phase = corev1.VolumeBound
	}
	for _, pod := range slices.Clone(s.Pods) {
		if !stopping(pod) {
			continue
		}
		pod.Status.Phase = corev1.PodSucceeded
		var names []string
		for _, name := range claims.Of(pod) {
			names = append(names, name)
		}
		if at, there := volumes.Locate(s.PVs["pvc-"+names[0]]); there && pod.Annotations[berth.AnnotationStoppedBy] == "" {
			s.Pods = slices.DeleteFunc(s.Pods, func(other *corev1.Pod) bool { return other == pod })
			s.addPod(pod.Name, at.Node, names...)
		}
	}
}

// checkOneHome holds if whatever a PersistentVolume leads a pod to is on the books, and its other copy is not open.
func (s *scene) checkOneHome(g Gomega) {
	for _, pv := range s.PVs {
		at, _ := volumes.Locate(pv)
		for _, m := range s.observed().Fleet {
			for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
				switch {
				case r.ID == at.ID && r.State == berth.Released:
					g.Expect(pv.Annotations[berth.AnnotationLeaving]).NotTo(BeEmpty(), "the volume behind a claim is released")
				case r.ID == at.ID:
					g.Expect(r.State).To(Equal(berth.Committed))
				case r.Claim.UID == pv.Spec.ClaimRef.UID && r.State == berth.Committed && !r.Arriving():
					g.Expect(s.stateOf(r)).To(Equal(berth.VolumeClosed), "a second copy is open")
				}
			}
		}
	}
}

// round takes a step, of which the manager lives to make only some writes, and lets all others answer.
// It returns how many writes are left.
func (s *scene) round(g Gomega, writes int) int {
	step := s.decide(g)
	for _, action := range step.Actions[:min(writes, len(step.Actions))] {
		s.apply(action)
		s.checkOneHome(g)
	}
	if writes -= len(step.Actions); writes > 0 && s.op != nil && !operation.Finished(s.op) {
		s.op.Status = step.Status
	}
	s.now = s.now.Add(time.Second)
	s.agents()
	s.kubernetes()
	return writes - 1
}

const (
	unlimited = 1000
	// enough rounds outlast a pod's grace period and an agent's time to answer.
	enough = 50
)

// until plays up to a phase of the source, with the agents' answers to it in.
func (s *scene) until(g Gomega, phase berth.MovePhase) *scene {
	for range enough {
		if s.round(g, unlimited); s.source().Move != nil && s.source().Move.Phase == phase {
			return s
		}
	}
	g.Expect(operation.Message(s.op)).To(Equal("a move in phase " + string(phase)))
	return s
}

// finish plays to the end, and checks that nothing of the move is left.
func (s *scene) finish(g Gomega) {
	for range enough {
		s.round(g, unlimited)
	}
	for _, l := range s.ledgers {
		g.Expect(Operations(l)).To(BeEmpty())
	}
	for _, claim := range s.Claims {
		g.Expect(claims.Moving(claim)).To(BeFalse())
		g.Expect(s.PVs[claim.Spec.VolumeName].Annotations[berth.AnnotationLeaving]).To(BeEmpty())
	}
	g.Expect(slices.ContainsFunc(s.Pods, stopping)).To(BeFalse())
}

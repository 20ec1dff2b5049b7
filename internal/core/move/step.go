package move

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
)

// World is what one move's next step rests on. Its ledgers, claims and PersistentVolumes are read from
// the API server itself, and include all that bear the operation's marks.
type World struct {
	*Cluster
	UID types.UID
	// Operation is nil once it has been deleted.
	Operation *berth.VolumeOperation
	// Idle is for how long the agents have reported no progress.
	Idle time.Duration
	// Has says which of the costly readings have been made.
	Has Readings
	// Denied is why a dry run could not evict one of the pods; empty if it could evict all.
	Denied string
	// Uninstalling says that Berth is about to be removed, so no pod may be left waiting for it.
	Uninstalling bool
}

// Readings is a set of observations that are made only when a decision asks for them.
type Readings uint8

const (
	// ReadPods takes the claims' pods from the API server itself.
	ReadPods Readings = 1 << iota
	// ReadCluster does so for what choosing a target takes, or for a Sample of it.
	ReadCluster
	// ReadNodes adds Step.Nodes to the sample.
	ReadNodes
	// ReadEverything is ReadCluster with no sample.
	ReadEverything
	// ReadEvictions fills World.Denied for Step.ToEvict.
	ReadEvictions
)

// Step is what to do next. A step that is cut short is decided again.
type Step struct {
	// Needs makes the step void: it is to be decided again with these readings.
	Needs   Readings
	Nodes   []string
	ToEvict []*corev1.Pod
	Actions []plan.Action
	// Status is written after the actions, if the operation exists.
	Status  berth.VolumeOperationStatus
	Notices []notice.Notice
	Alarm   plan.Alarm
}

// Options are what a step needs besides its world.
type Options struct {
	// Answer is how long an agent has to do something short. Longer waits are multiples of it.
	Answer time.Duration
	Now    time.Time
	// NewID gives a volume ID, or a token, that has never been used.
	NewID func() berth.VolumeID
}

// pair is one volume's two ends. Either reservation is nil if its ledger lacks it.
type pair struct {
	berth.Passage
	ref            berth.ClaimRef
	source, target *berth.Reservation
	// claim and pv are nil if they do not exist.
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
}

// stepper is a step being decided.
type stepper struct {
	*World
	Options
	step  Step
	pairs []*pair
	// drafts are the ledgers that the step changes, by node.
	drafts map[string]*berth.DiskLedger
	// forbidden holds the changes that the table refused.
	forbidden error
}

// Next decides the next step of a move or a relocation. It fails only if that goes against the table.
func Next(w *World, o Options) (*Step, error) {
	s := &stepper{World: w, Options: o, drafts: map[string]*berth.DiskLedger{}}
	s.step.Alarm.Now = o.Now
	if w.Operation != nil {
		s.step.Status = operation.StatusOf(w.Operation, o.Now)
	}
	s.pairs = w.gather()
	switch {
	case len(s.pairs) > 0:
		s.advance()
	case s.wanted() && s.step.Status.StartTime == nil:
		s.begin()
	default:
		s.conclude()
	}
	s.checkSample()
	return &s.step, s.forbidden
}

// gather finds the operation's records in the ledgers.
func (w *World) gather() (pairs []*pair) {
	for _, m := range w.Fleet {
		for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
			if r.Move == nil || r.Move.Operation != w.UID || !m.Ledger.Authentic() {
				continue
			}
			i := slices.IndexFunc(pairs, func(p *pair) bool { return p.Passage == r.Move.Passage })
			if i < 0 {
				i, pairs = len(pairs), append(pairs, &pair{Passage: r.Move.Passage, ref: r.Claim, claim: w.Claims[r.Claim.UID]})
			}
			if r.Leaving() {
				pairs[i].source = r
			} else {
				pairs[i].target = r
			}
		}
	}
	for _, p := range pairs {
		if saved := p.saved(); saved != nil {
			p.pv = w.PVs[saved.Name]
		} else if p.claim != nil {
			p.pv = w.PVs[p.claim.Spec.VolumeName]
		}
	}
	slices.SortFunc(pairs, func(a, b *pair) int { return cmp.Compare(a.ref.String(), b.ref.String()) })
	return pairs
}

func (p *pair) saved() *berth.SavedVolume {
	for _, r := range []*berth.Reservation{p.target, p.source} {
		if r != nil && r.Move.Saved != nil {
			return r.Move.Saved
		}
	}
	return nil
}

func (s *stepper) any(test func(*pair) bool) bool { return slices.ContainsFunc(s.pairs, test) }

func (s *stepper) refs() (refs []berth.ClaimRef) {
	for _, p := range s.pairs {
		refs = append(refs, p.ref)
	}
	return refs
}

// wanted reports whether someone still asks for the move.
func (s *stepper) wanted() bool {
	return s.Operation != nil && s.Operation.DeletionTimestamp == nil && s.step.Status.CompletionTime == nil
}

// lacks reports whether some readings have yet to be made, and asks for them.
func (s *stepper) lacks(r Readings) bool {
	s.step.Needs |= r &^ s.Has
	return s.step.Needs != 0
}

func (s *stepper) do(actions ...plan.Action) { s.step.Actions = append(s.step.Actions, actions...) }

func (s *stepper) now() metav1.Time { return metav1.NewTime(s.Now) }

func (s *stepper) wakeIn(wait time.Duration) { s.step.Alarm.Due(s.Now.Add(wait)) }

// draft is a node's ledger as the step leaves it. It is written where it is first changed, so the order
// of the changes is that of the writes.
func (s *stepper) draft(node string) *berth.DiskLedger {
	if s.drafts[node] == nil {
		s.drafts[node] = s.machine(node).Ledger.DeepCopy()
		s.do(plan.UpdateLedger{Ledger: s.drafts[node]})
	}
	return s.drafts[node]
}

// change takes a reservation through the table, and returns it for further changes.
func (s *stepper) change(at berth.VolumePlace, event lifecycle.Event, by lifecycle.Actor) *berth.Reservation {
	all := s.draft(at.Node).Spec.Reservations
	r := &all[slices.IndexFunc(all, func(r berth.Reservation) bool { return r.ID == at.Volume })]
	s.forbidden = errors.Join(s.forbidden, lifecycle.Apply(r, event, by))
	return r
}

func (s *stepper) add(node string, r berth.Reservation, event lifecycle.Event) {
	s.forbidden = errors.Join(s.forbidden, lifecycle.Apply(&r, event, lifecycle.Person))
	l := s.draft(node)
	l.Spec.Reservations = append(l.Spec.Reservations, r)
}

// changeSources advances every source in one write.
func (s *stepper) changeSources(change func(*pair, *berth.Move)) {
	for _, p := range s.pairs {
		change(p, s.change(p.From, lifecycle.Advance, lifecycle.Manager).Move)
	}
}

// report is an agent's word on a volume. It is zero if there is none.
func (s *stepper) report(at berth.VolumePlace) berth.VolumeStatus {
	if m := s.machine(at.Node); m.Inventory != nil {
		return m.Report(at.Volume)
	}
	return berth.VolumeStatus{}
}

// copyAt is an agent's word on its end of this very move.
func (s *stepper) copyAt(p *pair, at berth.VolumePlace) berth.CopyStatus {
	if c := s.report(at).Copy; c != nil && c.To == p.To.Volume {
		return *c
	}
	return berth.CopyStatus{}
}

// say puts how the move stands in its operation's status.
func (s *stepper) say(reason, format string, args ...any) {
	if s.wanted() {
		operation.Report(&s.step.Status, s.Operation, s.Now, reason, fmt.Sprintf(format, args...))
	}
}

// progress is the operation's own part of its status.
func (s *stepper) progress() *berth.MoveStatus {
	status := &s.step.Status
	if status.Move == nil {
		status.Move, status.StartTime = &berth.MoveStatus{}, new(s.now())
		for _, p := range s.pairs {
			status.Move.Volumes = append(status.Move.Volumes, berth.MovedVolume{Claim: p.ref, From: p.From, To: p.To})
		}
	}
	return status.Move
}

func (s *stepper) tell(claim berth.ClaimRef, eventType, reason, format string, args ...any) {
	s.step.Notices = append(s.step.Notices, notice.Notice{
		Regarding: notice.Claim(claim), Type: eventType, Reason: reason, Message: fmt.Sprintf(format, args...),
	})
}

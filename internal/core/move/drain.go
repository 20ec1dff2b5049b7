package move

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
)

const maxStuck = 20

// DrainPlan is all that a drain would do as things stand.
type DrainPlan struct {
	Moves     []PlannedMove
	Snapshots []PlannedSnapshot
	// Stuck names the volumes that cannot be moved, each with the reason.
	Stuck []string
	// Waits says that some are in a passing state, and are planned later.
	Waits bool
	// Awaited names the volumes that wait for a pod to end, each with the pod.
	Awaited []string

	cutShort bool
}

// PlannedMove is a request with the route that it would take.
type PlannedMove struct {
	Ask *berth.MoveOperation
	*Route
}

// disksOf gives the IDs of the disks that a drain names.
func disksOf(m cluster.Machine, ask *berth.NodeDisks) (ids []string, err error) {
	if ask.Disk != "" {
		return operation.FindDisks(m, ask.Disk)
	}
	for _, d := range m.Ledger.Status.Disks {
		if d.ID != "" {
			ids = append(ids, d.ID)
		}
	}
	return ids, nil
}

// remaining lists what has yet to leave some disks, largest first, since that is the hardest to place.
func remaining(m cluster.Machine, disks []string) []*berth.Reservation {
	left := slices.DeleteFunc(cluster.Pointers(m.Ledger.Spec.Reservations), func(r *berth.Reservation) bool {
		return r.State == berth.Released || !slices.Contains(disks, r.Disk)
	})
	slices.SortStableFunc(left, func(a, b *berth.Reservation) int { return cmp.Compare(b.Bytes, a.Bytes) })
	// Claims go before snapshots, which keep near to them or away from them.
	isSnapshot := func(r *berth.Reservation) bool { return r.Snapshot != nil }
	kept := slices.DeleteFunc(slices.Clone(left), func(r *berth.Reservation) bool { return !isSnapshot(r) })
	left = append(slices.DeleteFunc(left, isSnapshot), kept...)
	return left
}

// PlanDrain routes every volume on the disks, each in the room that the others leave.
func (c *Cluster) PlanDrain(ask *berth.NodeDisks) (DrainPlan, error) {
	return c.planDrain(ask, nil, func(DrainPlan) bool { return false })
}

// planDrain leaves out the volumes to skip, and ends once it has enough. Its moves are the first of the whole plan.
func (c *Cluster) planDrain(
	ask *berth.NodeDisks, skip []berth.VolumeID, enough func(DrainPlan) bool,
) (todo DrainPlan, err error) {
	m, err := c.ledgerOf(ask.Node)
	if err != nil {
		return todo, err
	}
	disks, err := disksOf(m, ask)
	own := *c
	own.Fleet, own.planned, own.idle = slices.Clone(c.Fleet), map[string]string{}, c.idleClaims()
	for _, id := range disks {
		own.edit(m.Node.Name).Disks[m.Node.Index(id)].Closed = "is being drained"
	}
	for _, r := range remaining(m, disks) {
		claim := c.Claims[r.Claim.UID]
		switch {
		case slices.Contains(skip, r.ID):
		case enough(todo):
			todo.cutShort = true
		case r.Move != nil || r.State != berth.Committed:
			todo.Waits = true
		case r.Snapshot != nil:
			own.planSnapshot(&todo, cluster.Kept{Machine: m, Reservation: r})
		case claim == nil:
			todo.Stuck = append(todo.Stuck, fmt.Sprintf("%s has no claim; restore it, or delete its PersistentVolume", r.ID))
		case r.Ephemeral && claims.WaitFor(c.users(r.Claim)) != "":
			// It cannot move, and may go once its pod has ended.
			todo.Awaited = append(todo.Awaited, fmt.Sprintf("%s: %s", r.Claim, claims.WaitFor(c.users(r.Claim))))
		default:
			request := own.drainRequest(volume{claim, m, r}, disks)
			skip = append(skip, request.Volumes...)
			skip = append(skip, own.planOne(&todo, request)...)
		}
	}
	return todo, err
}

// drainRequest names all that has to leave with a volume, so that their pods stop only once.
func (c *Cluster) drainRequest(v volume, disks []string) *berth.MoveOperation {
	request := &berth.MoveOperation{Namespace: v.Claim.Namespace}
	all := []volume{v}
	if !v.Ephemeral {
		all = c.linked(all)
	}
	for _, other := range all {
		if slices.Contains(disks, other.Disk) && len(request.Claims) < berth.MaxVolumesPerPod {
			request.Claims, request.Volumes = append(request.Claims, other.Claim.Name), append(request.Volumes, other.ID)
		}
	}
	return request
}

// planOne books a move's room, and returns the volumes that it takes along.
func (c *Cluster) planOne(todo *DrainPlan, request *berth.MoveOperation) (taken []berth.VolumeID) {
	route, err := c.Route(request)
	if _, awaited := errors.AsType[longWait](err); awaited {
		todo.Awaited = append(todo.Awaited, stuck(request, err.Error()))
		return nil
	}
	if _, passing := errors.AsType[plan.Wait](err); passing || errors.Is(err, ErrMoving) {
		todo.Waits = true
		return nil
	}
	if err != nil {
		todo.Stuck = append(todo.Stuck, stuck(request, err.Error()))
		return nil
	}
	request.ToNode = berth.NodeName(route.To.Node.Name)
	todo.Moves = append(todo.Moves, PlannedMove{request, route})
	for _, leg := range route.Legs {
		c.edit(route.To.Node.Name).Book(leg.Disk, leg.Bytes, leg.Source.Revocable)
		c.planned[leg.Source.Claim.String()] = route.To.Node.Name
		taken = append(taken, leg.Source.ID)
	}
	return taken
}

func stuck(request *berth.MoveOperation, why string) string {
	return notice.Clip(fmt.Sprintf("%s/%s: %s", request.Namespace, strings.Join(request.Claims, ", "), why), 512)
}

// Drain decides the next step of a drain, given the moves that it has started.
func Drain(w *World, started []*berth.VolumeOperation, o Options) *Step {
	s := &stepper{World: w, Options: o, drafts: map[string]*berth.DiskLedger{}}
	s.step.Alarm.Now, s.step.Status = o.Now, operation.StatusOf(w.Operation, o.Now)
	if s.wanted() {
		if err := s.drain(w.Operation.Spec.Drain, started); err != nil && !s.lacks(ReadCluster) {
			s.step.Status = operation.Fail(w.Operation, o.Now, err)
		}
	}
	s.checkSample()
	return &s.step
}

func (s *stepper) drain(ask *berth.NodeDisks, started []*berth.VolumeOperation) error {
	s.wakeIn(s.pollAfter())
	if s.Uninstalling {
		s.say(berth.ReasonWaiting, "Berth is being uninstalled; the drain goes on if it is installed again")
		return nil
	}
	s.relyOn(string(ask.Node))
	m, err := s.ledgerOf(ask.Node)
	running := func(op *berth.VolumeOperation) bool { return !operation.Finished(op) }
	if err != nil && slices.ContainsFunc(started, running) {
		// A ledger that was deleted is being made again.
		s.say(berth.ReasonWaiting, "%s", err)
		return nil
	} else if err != nil {
		return err
	}
	if !m.Ledger.Scanned() || m.AgentDown {
		// With no report, the node would seem to have nothing on it.
		s.say(berth.ReasonWaiting, "waiting for the agent on %s to report", ask.Node)
		return nil
	}
	disks, err := disksOf(m, ask)
	if err != nil {
		return err
	}
	s.step.Status.StartTime = cmp.Or(s.step.Status.StartTime, new(s.now()))
	open := func(id string) bool { return !slices.Contains(m.Ledger.Spec.Cordons, id) }
	if slices.ContainsFunc(disks, open) {
		spec := &s.draft(m.Node.Name).Spec
		spec.Cordons = slices.Compact(slices.Sorted(slices.Values(append(spec.Cordons, disks...))))
		s.say(berth.ReasonInProgress, "cordoning")
		return nil
	}
	if err := operation.AwaitUpgrade(m); err != nil && len(remaining(m, disks)) > 0 {
		s.say(berth.ReasonWaiting, "%s", err)
		return nil
	}
	return s.startMoves(m, disks, started)
}

func (s *stepper) startMoves(m cluster.Machine, disks []string, started []*berth.VolumeOperation) error {
	left, status := remaining(m, disks), &berth.DrainStatus{}
	status.Remaining = int32(len(left))
	var tried []berth.VolumeID
	running := 0
	for _, op := range started {
		tried = append(tried, op.Spec.Move.Volumes...)
		stays := func(r *berth.Reservation) bool { return r.Move == nil && slices.Contains(op.Spec.Move.Volumes, r.ID) }
		switch {
		case !operation.Finished(op):
			running++
		case operation.Succeeded(op):
			status.Moved++
		case slices.ContainsFunc(left, stays):
			status.Stuck = append(status.Stuck, stuck(op.Spec.Move, operation.Message(op)))
		}
	}
	untried := slices.ContainsFunc(left, func(r *berth.Reservation) bool { return !slices.Contains(tried, r.ID) })
	// The first plan is whole, to say at once what fits nowhere. Later ones need only fill the free turns.
	earlier := s.step.Status.Drain
	enough := func(p DrainPlan) bool {
		return earlier != nil && len(p.Moves) > 0 && running+len(p.Moves) >= s.limits(p.Moves[0].Legs[0].Source).MaxPerNode
	}
	todo := DrainPlan{cutShort: true}
	if running == 0 || (untried && running < s.limits(left[0]).MaxPerNode) {
		if s.lacks(ReadCluster) {
			return nil
		}
		var err error
		if todo, err = s.planDrain(s.Operation.Spec.Drain, tried, enough); err != nil {
			return err
		}
		if len(todo.Stuck) > 0 || len(todo.Snapshots) > 0 {
			s.relyOnAll()
		}
		status.Stuck = append(status.Stuck, todo.Stuck...)
	}
	if todo.cutShort && earlier != nil && len(earlier.Stuck) > len(status.Stuck) {
		status.Stuck = earlier.Stuck
	}
	for _, planned := range todo.Moves {
		if running < s.limits(planned.Legs[0].Source).MaxPerNode {
			s.do(plan.CreateOperation{Operation: s.moveFor(planned.Ask)})
			running++
		}
	}
	s.startSnapshots(todo.Snapshots, running)
	status.Stuck = status.Stuck[:min(len(status.Stuck), maxStuck)]
	s.step.Status.Drain = status
	moving := slices.ContainsFunc(left, func(r *berth.Reservation) bool { return r.Move != nil })
	// Until its agent has looked into it, such a volume may yet become an orphan.
	undecided := slices.ContainsFunc(m.Ledger.Spec.Reservations, func(r berth.Reservation) bool {
		inDoubt := r.Release != nil && r.Release.Action == berth.ActionEraseIfEmpty
		return inDoubt && slices.Contains(disks, r.Disk) && m.InReach(r.ID)
	})
	name := operation.NameDisks(s.Operation.Spec.Drain)
	progress := fmt.Sprintf("moves done: %d; volumes left: %d", status.Moved, status.Remaining)
	switch {
	case len(todo.Awaited) > 0:
		s.say(berth.ReasonInProgress, "%s. %s", progress, strings.Join(todo.Awaited, "; "))
	case running+len(todo.Snapshots) > 0 || todo.Waits || moving || undecided:
		s.say(berth.ReasonInProgress, "%s", progress)
	default:
		reason, message := outcome(m, disks, name, status)
		s.end(reason, message+s.leftTooNear(started))
	}
	return nil
}

// moveFor is named after its drain and its volume, so that asking twice makes one.
func (s *stepper) moveFor(ask *berth.MoveOperation) *berth.VolumeOperation {
	owner := metav1.OwnerReference{
		APIVersion: berth.GroupVersion.String(), Kind: "VolumeOperation", Name: s.Operation.Name, UID: s.UID,
		Controller: new(true),
	}
	name := fmt.Sprintf("move-%.8s-%s", s.UID, slices.Min(ask.Volumes))
	return &berth.VolumeOperation{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, OwnerReferences: []metav1.OwnerReference{owner},
			Labels: map[string]string{berth.LabelDrain: string(s.UID)},
		},
		Spec: berth.VolumeOperationSpec{Move: ask},
	}
}

// outcome says how a drain ends that has nothing more to try.
func outcome(m cluster.Machine, disks []string, name string, status *berth.DrainStatus) (reason, message string) {
	if status.Remaining > 0 {
		return berth.ReasonAborted, fmt.Sprintf("%s cannot be pulled, and stays cordoned. Volumes left: %d. %s",
			name, status.Remaining, strings.Join(status.Stuck, "; "))
	}
	return leftBehind(m, disks, name)
}

// leftBehind says whether disks that have no volume in use can be pulled.
func leftBehind(m cluster.Machine, disks []string, name string) (reason, message string) {
	var trash, orphans, static int64
	for _, r := range m.Ledger.Spec.Reservations {
		if slices.Contains(disks, r.Disk) && r.Release != nil && r.Release.Action == berth.ActionTrash {
			trash += r.Bytes
		}
	}
	for _, id := range disks {
		holding := m.Holdings[m.Node.Index(id)]
		orphans, static = orphans+holding.Orphans, static+holding.Static
	}
	readOnly := func(id string) bool { return m.Disk(id) != nil && m.Disk(id).State == berth.DiskReadOnly }
	switch {
	case static > 0:
		return berth.ReasonAborted, name + " cannot be pulled: it has PersistentVolumes that Berth did not make"
	case orphans > 0:
		return berth.ReasonAborted, fmt.Sprintf("%s has no volume in use, but %s of orphans, which may be the only "+
			"copies; restore or purge them before it is pulled", name, bytesize.Up(orphans))
	case trash > 0 && slices.ContainsFunc(disks, readOnly):
		return berth.ReasonDone, fmt.Sprintf("%s can be pulled. It still has %s of trash, which a read-only disk cannot "+
			"erase; once it is out, run kubectl berth forget with its node and path", name, bytesize.Up(trash))
	case trash > 0:
		return berth.ReasonDone, fmt.Sprintf("%s can be pulled. It still has %s of trash, the moved volumes' old copies "+
			"included; kubectl berth purge --trash --node %s erases that", name, bytesize.Up(trash), m.Node.Name)
	default:
		return berth.ReasonDone, name + " can be pulled, and has no trash"
	}
}

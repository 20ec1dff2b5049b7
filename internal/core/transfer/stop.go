package transfer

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
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/plan"
)

// Purpose is what a volume's pods are stopped for.
type Purpose int

const (
	// ForCopy is the last pass of a clone or a snapshot. The agent's looks make that true whatever the pods do.
	ForCopy Purpose = iota
	// ForMove ends with the volume given away, so any write after the stop would be lost.
	ForMove
	// ForRollback does too, and replaces what the pods have written.
	ForRollback
)

// Denials holds what a dry run has said of evicting each pod: why it cannot be done, or "" if it can.
type Denials map[types.UID]string

// Of says why some pods cannot be evicted. That is not known while any of them is untried.
func (d Denials) Of(pods []*corev1.Pod) (why string, untried []*corev1.Pod) {
	for _, pod := range pods {
		denial, tried := d[pod.UID]
		if denial != "" {
			return denial, nil
		}
		if !tried {
			untried = append(untried, pod)
		}
	}
	return "", untried
}

// Stopper is what the next step of a stop rests on. A stop closes some volumes of one node, evicts their pods, and
// waits for those to end.
type Stopper struct {
	berth.Stop
	Purpose        Purpose
	Source, Target cluster.Machine
	// Pods are those that name any of the volumes, in any phase.
	Pods   []*corev1.Pod
	Denied Denials
	// CaughtUp says that every copy is ready for its last pass. If not, Queue may name a turn that one waits for.
	CaughtUp bool
	Queue    string
	// Shared says that other copies read the volumes, and have to end first.
	Shared bool
	// Closed says that the agent has closed every volume under the token.
	Closed bool
	// Away says why a target is out of sight, in words that follow its name, or is empty.
	Away string
	// HeldUp is what the agents wait for, to end a sentence with.
	HeldUp       string
	MaxStop      time.Duration
	Uninstalling bool
}

// StopStep is a stop as one step leaves it.
type StopStep struct {
	berth.Stop
	// Untried makes the step void: it is to be decided again with these pods in Stopper.Denied.
	Untried []*corev1.Pod
	// Evict are to be evicted once the stop has been recorded.
	Evict []*corev1.Pod
	// Delay says what keeps volumes open that have caught up, for long or for a moment.
	Delay string
}

// Evictions are the step's actions. Each pod gets an event with the reason.
func (s *StopStep) Evictions(why string) (actions []plan.Action) {
	for _, pod := range s.Evict {
		actions = append(actions, plan.EvictPod{Pod: pod, Why: why})
	}
	return actions
}

type stopping struct {
	*Stopper
	next  StopStep
	alarm *plan.Alarm
}

// Next decides the next step. After an error the volumes are to be opened at once, and the copy has failed.
func (s *Stopper) Next(alarm *plan.Alarm, newToken func() berth.VolumeID) (StopStep, error) {
	step := &stopping{Stopper: s, next: StopStep{Stop: s.Stop}, alarm: alarm}
	err := step.failure()
	switch {
	case err != nil, s.Phase == berth.MoveLastPass:
	case s.Phase == berth.MoveCopying:
		err = step.close(newToken)
	case s.Token == "":
		// 0.1.0 closed a copy's source with no token, and recorded its pods in another form.
		step.reopen()
	case len(s.awaited()) > 0:
		// It has started since the volumes were told to close, and cannot mount them.
		step.reopen()
	case s.Phase == berth.MoveClosing:
		err = step.evict()
	default:
		err = step.awaitEnd()
	}
	return step.next, err
}

func (s *stopping) failure() error {
	switch awaited := s.awaited(); {
	case s.Uninstalling:
		return operation.ErrUninstalling
	case len(awaited) > 0 && s.Purpose == ForRollback:
		return CannotRollBack(awaited[0])
	case !s.Closes():
		return nil
	case cluster.NodeLost(s.Target.Object):
		// The pods must not stay down for a last pass that has nowhere to go.
		return fmt.Errorf("node %s is not ready or is gone", s.Target.Node.Name)
	case s.Away != "":
		// An agent reports no failure of a copy on a disk that it cannot reach.
		return errors.New(s.targetAway())
	case s.alarm.Elapsed(s.Since.Time, s.MaxStop):
		return fmt.Errorf("it was closed for longer than maxStop (%s), in phase %s%s", s.MaxStop, s.Phase, s.HeldUp)
	case len(awaited) > 0 && s.Purpose == ForMove && s.Phase == berth.MoveLastPass:
		// It is tied to the source, so a give would cost it its run. A target that may be sealed takes no further pass.
		return fmt.Errorf("pod %s came during the last pass, and a stop would fail its work; move the claim again",
			awaited[0].Name)
	default:
		return nil
	}
}

func (s *stopping) targetAway() string {
	if s.Away == "" {
		return ""
	}
	return "its target " + s.Away
}

// close tells the agent to close the volumes, once their pods could be stopped at once.
func (s *stopping) close(newToken func() berth.VolumeID) error {
	settled := s.Purpose == ForCopy || s.record(s.writers())
	if !s.CaughtUp {
		s.wait(s.Queue)
		return nil
	}
	if why := cmp.Or(unable(s.Source), unable(s.Target), s.targetAway(), claims.WaitFor(s.awaited())); why != "" {
		s.wait(why)
		return nil
	}
	if err := s.checkRemade(); err != nil {
		return err
	}
	why, untried := s.Denied.Of(running(s.writers()))
	if why == "" && s.Shared {
		// Such a copy may itself wait for days, or for another of its instant that has yet to begin.
		why = "a clone or a snapshot of it is being made"
	}
	s.wait(why)
	switch {
	case why != "" || len(untried) > 0:
		s.next.Untried = untried
	case !settled:
		s.next.Delay = "a pod has just gone, and may still be running"
	default:
		s.next.Phase, s.next.Token, s.next.Since = berth.MoveClosing, string(newToken()), metav1.NewTime(s.alarm.Now)
	}
	return nil
}

// wait records what the stop waits for, or with "" that it waits no more.
func (s *stopping) wait(why string) {
	if s.Waiting == "" && why != "" {
		s.next.Since = metav1.NewTime(s.alarm.Now)
	}
	s.next.Waiting, s.next.Delay = why, why
}

// reopen lets pods start again, and has the copy kept up to date until they can be stopped.
func (s *stopping) reopen() { s.next.Phase, s.next.Token = berth.MoveCopying, "" }

// evict stops the pods once no other can start.
func (s *stopping) evict() error {
	if !s.Closed {
		return nil
	}
	if err := s.checkRemade(); err != nil {
		return err
	}
	s.record(s.writers())
	s.next.Phase, s.next.Evict = berth.MoveStopping, running(s.writers())
	return nil
}

// awaitEnd goes by the pods that were recorded. One that has taken the place of such a pod cannot mount the volumes.
func (s *stopping) awaitEnd() error {
	present := slices.DeleteFunc(slices.Clone(s.Pods), func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(s.Writers, func(w berth.Writer) bool { return w.UID == pod.UID })
	})
	alive := slices.DeleteFunc(slices.Clone(present), claims.Ended)
	if left := running(alive); len(left) > 0 {
		return s.evictAgain(left)
	}
	// The control plane marks the pods of a lost node as ended, whether or not they have.
	sure := s.Purpose == ForCopy || (s.record(present) && !cluster.NodeLost(s.Source.Object))
	if len(alive) == 0 && sure {
		s.next.Phase = berth.MoveLastPass
	}
	return nil
}

// evictAgain follows an eviction that failed.
func (s *stopping) evictAgain(left []*corev1.Pod) error {
	switch denied, untried := s.Denied.Of(left); {
	case len(untried) > 0:
		s.next.Untried = untried
	case denied == "":
		s.next.Evict = left
	case len(left) == len(s.Writers):
		// The budget has changed since the dry run, and no pod has been stopped.
		s.reopen()
	default:
		// The budget allows no other until those that were stopped are back, and they cannot be while it is closed.
		return fmt.Errorf("its pods cannot all be stopped at once: %s. Scale the workload to one pod, or relax its "+
			"budget, and ask again", denied)
	}
	return nil
}

// unable says why a node can take no part in a last pass now, or returns "".
func unable(m cluster.Machine) string {
	switch {
	case cluster.NodeLost(m.Object):
		return fmt.Sprintf("node %s is not ready or is gone", m.Node.Name)
	case m.CannotCopy() != "":
		return fmt.Sprintf("the agent on %s %s", m.Node.Name, m.CannotCopy())
	default:
		return ""
	}
}

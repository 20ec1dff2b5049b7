// Package plan is the form in which a decision hands its result to a reconciler: the writes to make, the events
// to send, and when to decide again.
package plan

import (
	"time"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/notice"
)

// Plan is the result of one decision. A plan that is cut short is decided again.
type Plan struct {
	// Needs makes the plan void: it is to be decided again with these readings.
	Needs Readings
	// Actions are carried out in order, each only if those before it were.
	Actions []Action
	// Notices are sent once all of the actions have been carried out.
	Notices []notice.Notice
	Alarm   Alarm
	// Forbidden holds the changes that the table of states refused. Nothing is written if there is one.
	Forbidden error
}

// Do adds actions.
func (p *Plan) Do(actions ...Action) { p.Actions = append(p.Actions, actions...) }

// Tell adds an event.
func (p *Plan) Tell(n notice.Notice) { p.Notices = append(p.Notices, n) }

// WakeIn has the decision made again after a wait, for what no watch reports.
func (p *Plan) WakeIn(wait time.Duration) { p.Alarm.Due(p.Alarm.Now.Add(wait)) }

// Options are what a decision needs besides the objects that it has read.
type Options struct {
	Timeouts Timeouts
	Now      time.Time
	// NewID gives a volume ID, or a token, that has never been used.
	NewID func() berth.VolumeID
}

// Wait is an obstacle that passes by itself. Any other error ends a request.
type Wait string

func (w Wait) Error() string { return string(w) }

// Queued is a Wait for other work to end: a move, a pod's run, an upgrade. That is no fault, however long it takes.
type Queued struct{ Wait }

func (q Queued) Unwrap() error { return q.Wait }

// Readings is a set of costly observations, which are made only when a decision asks for them. A world says in
// Has which of them it has, and a plan in Needs which it lacks.
type Readings uint8

const (
	// ReadLive takes what the decision rests on from the API server itself, since a cache may lag.
	ReadLive Readings = 1 << iota
	// ReadFleet adds every node.
	ReadFleet
	// ReadOwn is the first of those that one kind of decision defines for itself.
	ReadOwn
)

// Need reports whether a world has some readings, and otherwise asks for them.
func (p *Plan) Need(wanted, has Readings) bool {
	p.Needs |= wanted &^ has
	return wanted&^has == 0
}

// Package lifecycle is a volume's life: the table of its states, the manager's plan for a ledger, and
// the agent's duty towards each reservation.
package lifecycle

import (
	"fmt"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
)

// Unlisted is the state of a volume that has no reservation: one not yet admitted, an orphan, or one
// that is gone.
const Unlisted berth.ReservationState = ""

// Actor is on whose word a reservation changes. The manager does the writing for all three.
type Actor string

const (
	// Manager acts on claims, PersistentVolumes and the time.
	Manager Actor = "manager"
	// Agent speaks through its report on the volume.
	Agent Actor = "agent"
	// Person speaks through a VolumeOperation.
	Person Actor = "person"
)

// Event is a change to a reservation. The table says what each means.
type Event string

const (
	Admit    Event = "Admit"
	Adopt    Event = "Adopt"
	Restore  Event = "Restore"
	Commit   Event = "Commit"
	Undo     Event = "Undo"
	Publish  Event = "Publish"
	Rebind   Event = "Rebind"
	Grow     Event = "Grow"
	Mark     Event = "Mark"
	Revoke   Event = "Revoke"
	Release  Event = "Release"
	Disown   Event = "Disown"
	Expire   Event = "Expire"
	Purge    Event = "Purge"
	Finish   Event = "Finish"
	HandOver Event = "HandOver"
	Forget   Event = "Forget"
	Distrust Event = "Distrust"
	Move     Event = "Move"
	Advance  Event = "Advance"
	Leave    Event = "Leave"
	Relocate Event = "Relocate"
	Discard  Event = "Discard"
)

// Transition is one row of the table.
type Transition struct {
	From  berth.ReservationState
	Event Event
	By    Actor
	To    berth.ReservationState
	When  string
}

// Table lists every change that a reservation can undergo. docs/architecture.md shows it.
var Table = []Transition{
	{Unlisted, Admit, Manager, berth.Reserved, "All of a pod's new volumes fit"},
	{Unlisted, Adopt, Manager, berth.Committed, "A bound PersistentVolume points at it"},
	{Unlisted, Restore, Person, berth.Reserved, "It is to take over another volume's data"},
	{Unlisted, Purge, Person, berth.Released, "An orphan is to be erased"},
	{Unlisted, Move, Person, berth.Filling, "It is the target of a move, and fits"},
	{Unlisted, Relocate, Person, berth.Filling, "It is to take over a volume whose disk is now here"},
	{Unlisted, Discard, Manager, berth.Released, "It is a partial copy that no move has"},

	{berth.Reserved, Commit, Agent, berth.Committed, "All of the pod's volumes are made"},
	{berth.Reserved, Undo, Agent, berth.Released, "One of them could not be made"},
	{berth.Reserved, Undo, Manager, berth.Released, "A claim is withdrawn, or the agent is silent"},
	{berth.Reserved, Forget, Person, Unlisted, "Its node or disk is gone for good"},
	{berth.Reserved, Distrust, Manager, Unlisted, "The ledger came from a backup"},

	{berth.Filling, Advance, Manager, berth.Filling, "Its move takes a step"},
	{berth.Filling, Revoke, Manager, berth.Filling, "The space that it borrowed is needed"},
	{berth.Filling, Commit, Agent, berth.Committed, "It is whole, given and open"},
	{berth.Filling, Undo, Manager, berth.Released, "Its move has failed or is cancelled"},
	{berth.Filling, Distrust, Manager, Unlisted, "The ledger came from a backup"},

	{berth.Committed, Publish, Manager, berth.Committed, "Its PersistentVolume is made"},
	{berth.Committed, Rebind, Manager, berth.Committed, "It is bound again, by hand or from a backup"},
	{berth.Committed, Grow, Manager, berth.Committed, "Its claim asks for more, and that fits"},
	{berth.Committed, Mark, Manager, berth.Committed, "Its claim asks to be inspected or trimmed"},
	{berth.Committed, Revoke, Manager, berth.Committed, "The space that it borrowed is needed"},
	{berth.Committed, Release, Manager, berth.Released, "Its claim is deleted, and its policy or a revocation says so"},
	{berth.Committed, Disown, Manager, berth.Released, "It has no PersistentVolume, and can have none"},
	{berth.Committed, Move, Person, berth.Committed, "It becomes the source of a move"},
	{berth.Committed, Advance, Manager, berth.Committed, "Its move takes a step, ends, or is undone"},
	{berth.Committed, Leave, Manager, berth.Released, "Its claim's PersistentVolume points at the target"},
	{berth.Committed, Relocate, Person, Unlisted, "Its disk is now elsewhere, and its folder is taken over"},
	{berth.Committed, HandOver, Person, Unlisted, "It was kept by `Retain`, and is restored"},
	{berth.Committed, Forget, Person, Unlisted, "Its node or disk is gone for good"},
	{berth.Committed, Distrust, Manager, Unlisted, "The ledger came from a backup"},

	{berth.Released, Rebind, Manager, berth.Committed, "It is bound again before an erase is ordered"},
	{berth.Released, Expire, Manager, berth.Released, "Its time in the trash is up"},
	{berth.Released, Revoke, Manager, berth.Released, "It is trash, and the space that it borrowed is needed"},
	{berth.Released, Purge, Person, berth.Released, "It is trash, and is to be erased now"},
	{berth.Released, Finish, Agent, Unlisted, "Its data is gone, or is kept as an orphan"},
	{berth.Released, Relocate, Person, berth.Released, "Its disk is now at another path of its node"},
	{berth.Released, HandOver, Person, Unlisted, "It is trash, and is restored"},
	{berth.Released, Forget, Person, Unlisted, "Its node or disk is gone for good"},
	{berth.Released, Distrust, Manager, Unlisted, "The ledger came from a backup"},
}

// Apply takes a reservation through the table. If the table has no such row, the reservation stays as
// it is, and the ledger must not be written.
func Apply(r *berth.Reservation, event Event, by Actor) error {
	for i := range Table {
		if t := &Table[i]; t.From == r.State && t.Event == event && t.By == by {
			r.State = t.To
			return nil
		}
	}
	return fmt.Errorf("volume %s is in state %q, where the %s cannot cause %s", r.ID, r.State, by, event)
}

// Prune takes the reservations that have become Unlisted off a ledger.
func Prune(spec *berth.DiskLedgerSpec) {
	spec.Reservations = slices.DeleteFunc(spec.Reservations, func(r berth.Reservation) bool {
		return r.State == Unlisted
	})
}

package lifecycle_test

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
)

func TestTheManualShowsTheTable(t *testing.T) {
	var want strings.Builder
	want.WriteString("| From | Event | By | To | When |\n|---|---|---|---|---|\n")
	for _, row := range lifecycle.Table {
		from, to := cmp.Or(row.From, "Unlisted"), cmp.Or(row.To, "Unlisted")
		fmt.Fprintf(&want, "| %s | %s | %s | %s | %s |\n", from, row.Event, row.By, to, row.When)
	}
	page, err := os.ReadFile("../../../docs/architecture.md")
	if err != nil || !strings.Contains(string(page), want.String()+"\n") {
		t.Errorf("docs/architecture.md (%v) should have this table:\n%s", err, &want)
	}
}

func TestWhatIsNotInTheTableIsRefused(t *testing.T) {
	for _, c := range []struct {
		from  berth.ReservationState
		event lifecycle.Event
		by    lifecycle.Actor
	}{
		{berth.Committed, lifecycle.Purge, lifecycle.Person},
		{berth.Reserved, lifecycle.Purge, lifecycle.Person},
		{berth.Released, lifecycle.Purge, lifecycle.Manager},
		{berth.Reserved, lifecycle.Commit, lifecycle.Manager},
		{berth.Committed, lifecycle.Undo, lifecycle.Manager},
		{berth.Committed, lifecycle.Finish, lifecycle.Agent},
		{"Unknown", lifecycle.Forget, lifecycle.Person},
	} {
		g, r := NewWithT(t), berth.Reservation{State: c.from}
		g.Expect(lifecycle.Apply(&r, c.event, c.by)).To(MatchError(ContainSubstring("cannot cause")), "%v", c)
		g.Expect(r.State).To(Equal(c.from))
	}
}

func TestDuties(t *testing.T) {
	released := func(action berth.ReleaseAction) berth.Reservation {
		return berth.Reservation{State: berth.Released, Release: &berth.Release{Action: action}}
	}
	reserved, committed := berth.Reservation{State: berth.Reserved}, berth.Reservation{State: berth.Committed}
	none, half, whole := lifecycle.Folder{}, lifecycle.Folder{Exists: true}, lifecycle.Folder{Exists: true, Whole: true}
	failed := lifecycle.Folder{Exists: true, Whole: true, Reported: berth.VolumeFailed}
	moving := func(state berth.ReservationState, phase berth.MovePhase, former berth.VolumeID) berth.Reservation {
		return berth.Reservation{State: state, RestoreFrom: former,
			Move: &berth.Move{Stop: berth.Stop{Phase: phase}}, Fill: &berth.Fill{}}
	}
	target, given := moving(berth.Filling, berth.MoveCopying, ""), moving(berth.Filling, berth.MoveGiven, "")
	relocated, undone := moving(berth.Filling, berth.MoveGiven, "v"), released(berth.ActionTrash)
	undone.Release.Cause = berth.CauseMoveUndone
	for name, c := range map[string]struct {
		r      berth.Reservation
		folder lifecycle.Folder
		want   lifecycle.Duty
	}{
		"new":                  {reserved, none, lifecycle.DutyCreate},
		"half made":            {reserved, half, lifecycle.DutyCreate},
		"made":                 {reserved, whole, lifecycle.DutyConfirm},
		"failed":               {reserved, failed, lifecycle.DutyRepeatFailure},
		"made, and gone":       {reserved, lifecycle.Folder{Reported: berth.VolumeMade}, lifecycle.DutyReportVanished},
		"restored":             {berth.Reservation{State: berth.Reserved, RestoreFrom: "v"}, none, lifecycle.DutyTakeOver},
		"in use":               {committed, whole, lifecycle.DutyKeep},
		"without content":      {committed, half, lifecycle.DutyReportLost},
		"a partial target":     {target, half, lifecycle.DutyFill},
		"a whole target":       {target, whole, lifecycle.DutyReportWhole},
		"a given target":       {given, whole, lifecycle.DutyOpen},
		"given, and gone":      {given, none, lifecycle.DutyReportVanished},
		"relocated":            {relocated, lifecycle.Folder{FormerWhole: true}, lifecycle.DutyTakeOver},
		"relocated, and gone":  {relocated, none, lifecycle.DutyReportLost},
		"a source in use":      {moving(berth.Committed, berth.MoveCopying, ""), whole, lifecycle.DutyKeep},
		"a given source":       {moving(berth.Committed, berth.MoveGiven, ""), whole, lifecycle.DutyClose},
		"an old copy, adopted": {committed, lifecycle.Folder{Whole: true, Given: true}, lifecycle.DutyReportGiven},
		"an undone target":     {undone, whole, lifecycle.DutyTrash},
		"undone, though used":  {undone, lifecycle.Folder{Exists: true, Whole: true, Used: true}, lifecycle.DutyEraseIfEmpty},
		"half erased":          {released(berth.ActionErase), half, lifecycle.DutyErase},
		"erased":               {released(berth.ActionErase), none, lifecycle.DutyReportGone},
		"undone":               {released(berth.ActionEraseIfEmpty), whole, lifecycle.DutyEraseIfEmpty},
		"deleted":              {released(berth.ActionTrash), whole, lifecycle.DutyTrash},
		"no recorded order":    {berth.Reservation{State: berth.Released}, whole, lifecycle.DutyLeave},
		"an order from ahead":  {released("Shred"), whole, lifecycle.DutyLeave},
		"a state from ahead":   {berth.Reservation{State: "Unknown"}, whole, lifecycle.DutyLeave},
	} {
		if got := lifecycle.DutyFor(&c.r, c.folder); got != c.want {
			t.Errorf("%s: the duty is %s, want %s", name, got, c.want)
		}
	}
}

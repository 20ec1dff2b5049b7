package agent

import (
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestTheCacheIsTrustedOnlyAtRest(t *testing.T) {
	trash, erase := &berth.Release{Action: berth.ActionTrash}, &berth.Release{Action: berth.ActionErase}
	for name, c := range map[string]struct {
		state    berth.ReservationState
		release  *berth.Release
		reported berth.VolumeState
		want     bool
	}{
		"in use":         {berth.Committed, nil, berth.VolumeMade, true},
		"in the trash":   {berth.Released, trash, berth.VolumeTrashed, true},
		"being made":     {berth.Reserved, nil, berth.VolumeMade, false},
		"to be trashed":  {berth.Released, trash, berth.VolumeMade, false},
		"trash to erase": {berth.Released, erase, berth.VolumeTrashed, false},
	} {
		l := &berth.DiskLedger{}
		l.Spec.Reservations = []berth.Reservation{{ID: "v", State: c.state, Release: c.release}}
		l.Status.Volumes = []berth.VolumeStatus{{ID: "v", State: c.reported}}
		NewWithT(t).Expect(atRest(l)).To(Equal(c.want), name)
		l.Generation++
		NewWithT(t).Expect(atRest(l)).To(BeFalse(), name)
	}
}

func TestOnlyAnAcknowledgementIsPutOff(t *testing.T) {
	g, next := NewWithT(t), berth.DiskLedgerStatus{ObservedGeneration: 2}
	g.Expect(onlyAcknowledges(berth.DiskLedgerStatus{}, next)).To(BeTrue())
	next.Volumes = []berth.VolumeStatus{{State: berth.VolumeMade}}
	g.Expect(onlyAcknowledges(berth.DiskLedgerStatus{}, next)).To(BeFalse())
}

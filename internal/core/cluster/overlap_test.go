package cluster_test

import (
	"errors"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

func TestWhatMayOverlap(t *testing.T) {
	leaving := func(waiting string) *berth.Move {
		return &berth.Move{Passage: berth.Passage{From: berth.VolumePlace{Volume: "v"}}, Stop: berth.Stop{Waiting: waiting}}
	}
	own := berth.Reader{CopyTerms: berth.CopyTerms{Handover: true}}
	for name, c := range map[string]struct {
		r berth.Reservation
		// want is for a copy, a move and a rollback.
		want string
	}{
		"nothing":              {berth.Reservation{}, "begins begins begins"},
		"a copy":               {berth.Reservation{Readers: []berth.Reader{{}}}, "begins waits waits"},
		"a move":               {berth.Reservation{Move: leaving(""), Readers: []berth.Reader{own}}, "waits refused waits"},
		"a move that waits":    {berth.Reservation{Move: leaving("a budget")}, "begins refused waits"},
		"a move that has come": {berth.Reservation{Move: &berth.Move{}}, "waits refused waits"},
	} {
		var got []string
		c.r.ID, c.r.State = "v", berth.Committed
		for _, request := range []cluster.Request{cluster.AskCopy, cluster.AskMove, cluster.AskRollback} {
			err := cluster.Overlap(request, &c.r)
			_, queued := errors.AsType[plan.Queued](err)
			switch {
			case err == nil:
				got = append(got, "begins")
			case queued:
				got = append(got, "waits")
			default:
				got = append(got, "refused")
			}
		}
		NewWithT(t).Expect(strings.Join(got, " ")).To(Equal(c.want), name)
	}
}

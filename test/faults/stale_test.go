package faults

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/test/sim"
)

// A manager that has not seen another leader's promise must not write over it. Random schedules seldom
// line that up, so here its view of the ledger stands still until it has tried.
func TestAStaleLeader(t *testing.T) {
	var frozen atomic.Bool
	tried := make(chan struct{})
	thaw := sync.OnceFunc(func() { close(tried) })
	intercept := func(_ *sim.Process, req *http.Request, next http.RoundTripper) (*http.Response, error) {
		request := sim.Parse(req)
		resp, err := next.RoundTrip(req)
		switch {
		case err != nil || request.Resource != "diskledgers":
		case request.Verb == "watch":
			sim.Lag(resp, func() {
				if frozen.Load() {
					<-tried
				}
			})
		case request.Verb == "update" && frozen.Load():
			thaw()
		}
		return resp, err
	}
	leader := cluster.Manager(sim.Quick, intercept)
	leader.Start()
	defer leader.Stop()
	defer thaw()
	w := cluster.NewWorld(NewWithT(t), "stale").Open(sim.Disks{"/mnt/p": 100})
	defer w.Close()
	disk := w.AwaitDisk(w.Nodes[0].Name, "/mnt/p")

	frozen.Store(true)
	w.EditLedger(w.Nodes[0], func(l *berth.DiskLedger) {
		l.Spec.Reservations = append(l.Spec.Reservations, berth.Reservation{
			ID: volumes.NewID(), State: berth.Committed, Since: metav1.Now(), Pool: w.Pool, Disk: disk.ID, Path: disk.Path,
			Bytes: 60 * sim.Mi, Claim: berth.ClaimRef{Namespace: w.Namespace, Name: "other", UID: "other"},
		})
	})
	w.Make(w.NewClaim("own", "60Mi"), w.NewPod("own", "own"))
	w.Pod("own")
	for _, violation := range check.audit(w.Namespace) {
		t.Error(violation)
	}
	(&play{World: w, check: check}).finish(false)
}

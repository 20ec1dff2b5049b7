package integration

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// tally counts the manager's requests, watches aside, by verb and resource.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// countRequests replaces the manager with one whose requests are counted.
func countRequests() *tally {
	t := &tally{counts: map[string]int{}}
	useManager(func(_ *sim.Process, req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		asked := sim.Parse(req)
		if err != nil || asked.Verb == "watch" {
			return resp, err
		}
		if resp.StatusCode == http.StatusConflict {
			asked.Verb = "conflict"
		} else if asked.Verb == "list" && asked.Namespace == "" {
			asked.Verb = "list all"
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.counts[asked.Verb+" "+asked.Resource]++
		return resp, nil
	})
	return t
}

// during counts the requests that are made while some work is done.
func (t *tally) during(work func()) map[string]int {
	t.mu.Lock()
	clear(t.counts)
	t.mu.Unlock()
	work()
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}

func total(counts map[string]int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

var _ = Describe("The manager's work", func() {
	listsAKind := HaveKey(HavePrefix("list all"))

	It("for 30 snapshots at once has few conflicts, and lists nothing to take or to delete them", func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		n := w.Open(sim.Disks{"/mnt/p": 1000}).Nodes[0]
		class, requests := classWith(), countRequests()
		original(n)
		// The snapshot controllers start late, and fill their caches then.
		take("first", "original", class)
		var all []*snapshots.Snapshot
		taking := requests.during(func() {
			for i := range 30 {
				all = append(all, w.NewSnapshot(fmt.Sprint("s", i), "original", class))
				w.Make(all[i])
			}
			ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
				unmeasured := func(r berth.Reservation) bool { return r.State != berth.Committed || r.Bytes >= 10*sim.Mi }
				g.Expect(slices.DeleteFunc(l.Spec.Reservations, unmeasured)).To(HaveLen(1 + 30))
			})
		})
		AddReportEntry("requests to take 30 snapshots", fmt.Sprint(total(taking), taking))
		deleting := requests.during(func() {
			for _, s := range all {
				w.Delete(s)
			}
			for _, s := range all {
				w.AwaitGone(s)
			}
			snapshotsOn(n, HaveField("Snapshot.Name", "first"))
		})
		AddReportEntry("requests to delete them", fmt.Sprint(total(deleting), deleting))

		Expect(taking["conflict diskledgers"]).To(BeNumerically("<", taking["update diskledgers"]))
		Expect(taking["update diskledgers"]).To(BeNumerically("<", 3*30))
		Expect(total(taking)).To(BeNumerically("<", 10*30))
		Expect(deleting["conflict diskledgers"]).To(BeNumerically("<", deleting["update diskledgers"]))
		Expect(taking).NotTo(listsAKind)
		Expect(deleting).NotTo(listsAKind)
	})

	It("for a snapshot under a quota, a rollback that waits and a purge lists no kind whole", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		class, requests := classWith(), countRequests()
		original(n)
		take("first", "original", class)
		id := trashed("old", "1Mi")
		w.Make(&corev1.ResourceQuota{ObjectMeta: w.Meta("storage"), Spec: corev1.ResourceQuotaSpec{
			Hard: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("1Gi")},
		}})
		Expect(requests.during(func() {
			take("second", "original", class)
			w.Make(w.NewSnapshot("never", "original", "absent"))
			kit.Edit(w.Kit, w.Claim("original"), func(c *corev1.PersistentVolumeClaim) {
				c.Annotations[berth.AnnotationRollbackTo] = "first"
			})
			kit.Await(w.Kit, "original", func(g Gomega, c *corev1.PersistentVolumeClaim) {
				g.Expect(c.Annotations[berth.AnnotationRollbackStatus]).To(ContainSubstring("never of claim original"))
			})
			w.Berth("purge", "--yes", id)
		})).NotTo(listsAKind)
	})

	It("keeps a deleted snapshot's data for a content that its cache has not seen yet", func() {
		w.DiskPool.Spec.EraseAfter = kit.Span(0)
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		class := classWith()
		var blind, stalled, checked atomic.Bool
		useManager(func(_ *sim.Process, req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			switch asked := sim.Parse(req); {
			case err != nil, asked.Resource != "volumesnapshotcontents":
			case asked.Verb == "watch":
				sim.Lag(resp, func() {
					for stalled.Load() && req.Context().Err() == nil {
						time.Sleep(10 * time.Millisecond)
					}
				})
			case blind.Load():
				checked.Store(true)
			}
			return resp, err
		})
		original(n)
		handle := take("first", "original", class)

		By("deleting it while a clone reads it, so that the manager sees the deletion and must wait")
		slowCopies("64Ki")
		clone := kit.FromSnapshot("first", w.NewClaim("clone", "10Mi"))
		first := kit.Await[snapshots.Content](w.Kit, "/"+snapshots.ContentName(w.Snapshot("first")))
		pod := use(clone)
		ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Spec.Reservations).To(ContainElement(HaveField("Readers", Not(BeEmpty()))))
		})
		kit.Edit(w.Kit, first, func(c *snapshots.Content) {
			c.Annotations["snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"] = "yes"
		})
		w.Delete(first)
		settle(n, 2)

		stalled.Store(true)
		again, content := w.NewBoundSnapshot("again", handle)
		w.Make(content, again)
		blind.Store(true)
		w.Remove(pod, clone)
		w.Soon(func(g Gomega) { g.Expect(checked.Load()).To(BeTrue()) })
		stalled.Store(false)
		w.AwaitGone(first)
		snapshotsOn(n, HaveField("State", berth.Committed))
		Expect(w.Handle("again")).To(Equal(handle))
	})

	It("gives each operation a status while others hold it up, and runs them in order of arrival", func() {
		var (
			slow    sync.RWMutex
			mu      sync.Mutex
			written []string
		)
		useManager(func(_ *sim.Process, req *http.Request, next http.RoundTripper) (*http.Response, error) {
			asked := sim.Parse(req)
			if asked.Verb == "update" && asked.Resource == "diskledgers" {
				slow.RLock()
				defer slow.RUnlock()
			}
			if asked.Resource == "volumeoperations/status" && strings.HasPrefix(asked.Name, w.Namespace+"-") {
				mu.Lock()
				written = append(slices.DeleteFunc(written, func(name string) bool { return name == asked.Name }), asked.Name)
				mu.Unlock()
			}
			return next.RoundTrip(req)
		})
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		slow.Lock()
		release := sync.OnceFunc(slow.Unlock)
		DeferCleanup(release)
		var names []string
		for i := range 21 {
			names = append(names, fmt.Sprintf("%s-%d", w.Namespace, 99-i))
			w.Make(&berth.VolumeOperation{ObjectMeta: metav1.ObjectMeta{Name: names[i]}, Spec: berth.VolumeOperationSpec{
				Cordon: &berth.CordonOperation{Node: berth.NodeName(n.Name), Disk: "/mnt/p", Lift: i%2 == 1},
			}})
		}
		hurried := *w.Kit
		hurried.Patience = 5 * time.Second
		for _, name := range names {
			kit.Await(&hurried, "/"+name, func(g Gomega, op *berth.VolumeOperation) {
				g.Expect(operation.Message(op)).NotTo(BeEmpty())
			})
		}
		release()
		for _, name := range names {
			kit.Await(w.Kit, "/"+name, func(g Gomega, op *berth.VolumeOperation) {
				g.Expect(operation.Succeeded(op)).To(BeTrue())
			})
		}
		mu.Lock()
		defer mu.Unlock()
		Expect(written).To(Equal(names))
		Expect(ledgerOf(n).Spec.Cordons).To(HaveLen(1))
	})
})

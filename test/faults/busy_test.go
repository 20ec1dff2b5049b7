package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

var (
	tasks = flag.Int("tasks", 60, "how many short tasks TestBusyForever runs")
	nodes = flag.Int("nodes", 4, "on how many nodes")
)

// flaky fails one write in fifty, half of them after they were applied.
func flaky(random *rand.Rand, calm *atomic.Bool, failed *atomic.Int32) sim.Interceptor {
	var mu sync.Mutex
	return func(_ *sim.Process, req *http.Request, next http.RoundTripper) (*http.Response, error) {
		mu.Lock()
		roll := random.IntN(100)
		mu.Unlock()
		if roll > 1 || calm.Load() || !sim.IsWrite(req) {
			return next.RoundTrip(req)
		}
		failed.Add(1)
		if roll == 1 {
			if resp, err := next.RoundTrip(req); err == nil {
				_ = resp.Body.Close()
			}
		}
		return nil, errFault
	}
}

func TestBusyForever(t *testing.T) {
	var calm atomic.Bool
	var failed atomic.Int32
	calm.Store(true)
	random, intercept := rand.New(rand.NewPCG(*seed, 1)), flaky(rand.New(rand.NewPCG(*seed, 2)), &calm, &failed)
	leader := cluster.Manager(sim.Quick, intercept)
	leader.Start()
	defer leader.Stop()
	w := cluster.NewWorld(NewWithT(t), "busy")
	w.Patience, w.Poll = 5*time.Minute, 200*time.Millisecond
	w.Options = sim.NodeOptions{Intercept: intercept, Interval: 2 * time.Second}
	defer w.Close()
	w.Open(slices.Repeat([]sim.Disks{{"/mnt/p": 100, "/mnt/m": 50}}, *nodes)...)
	check.allow("busy", "job")

	// A long-lived neighbour, whose data must outlast all the churn on its disks.
	w.Task("db").Replicas(int32(*nodes)).Volume("data", "10Mi").With(erasing).Run()
	Expect := w.Expect
	Expect(w.Berth("disks")).To(MatchRegexp(`busy/db-\d+\.data \(\d+s\)`),
		"a listing shows what holds each disk, and since when")

	calm.Store(false)
	restarts, ticks := 0, time.NewTicker(200*time.Millisecond)
	defer ticks.Stop()
	for i := range *tasks {
		<-ticks.C
		diskType := []berth.DiskType{berth.DiskPath, berth.DiskPath, berth.DiskMount}[i%3]
		job := w.Task(fmt.Sprint("job", i)).Volume("data", "20Mi", diskType).With(erasing).Once("exit 0")
		switch random.IntN(10) {
		case 0:
			job.Once("exit 1")
		case 1:
			job.Image(kit.MissingImage).With(func(s *kit.Spec) { s.StartTimeout = kit.Span(time.Second) })
		}
		job.Create()
		if i%25 == 24 {
			w.Nodes[random.IntN(*nodes)].Agent.Crash()
			restarts++
		}
		if i%100 == 49 {
			leader.Crash()
			restarts++
		}
		reap(w)
	}
	w.Soon(func(g Gomega) { g.Expect(reap(w)).To(BeZero(), "jobs that never ended") })
	w.Soon(func(g Gomega) { g.Expect(w.Holdings()).To(HaveLen(*nodes), "only the neighbour's volumes are left") })

	check.allow("busy", "db")
	w.DeleteAll()
	w.AwaitEmpty()
	Expect(check.audit("busy")).To(BeEmpty())
	t.Logf("%d tasks on %d nodes, with %d failed writes and %d restarts", *tasks, *nodes, failed.Load(), restarts)
}

// reap deletes the jobs that have finished or timed out, and counts those that are left.
func reap(w *sim.World) (left int) {
	var list berth.StatefulTaskList
	w.Must(w.Cache.List(w.Ctx, &list, client.InNamespace(w.Namespace)))
	for i := range list.Items {
		job := &list.Items[i]
		if !job.RunsToCompletion() {
			continue
		}
		left++
		// One that timed out has given its volume back by the time that it waits for its next try.
		timedOut := slices.ContainsFunc(job.Status.Instances, func(in berth.InstanceStatus) bool {
			return in.Retry != nil && in.Retry.Timeouts > 0 && in.State != berth.InstanceStopping
		})
		ended := meta.IsStatusConditionTrue(job.Status.Conditions, berth.ConditionComplete) ||
			meta.IsStatusConditionTrue(job.Status.Conditions, berth.ConditionFailed)
		if job.DeletionTimestamp == nil && (ended || timedOut) {
			w.Delete(job)
		}
	}
	return left
}

//go:build bench

package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
	"berth.dev/berth/test/tools"
)

// batch is how many one-volume tasks each run of the CPU measure starts.
const batch = 30

// manager is the real program, for which any error ends the run.
type manager struct{ *sim.Binary }

func startManager(cluster *sim.Cluster) manager {
	binary, err := cluster.StartBinary(tools.In("dist", "berth"), "--pprof-bind-address="+*profile)
	must(err)
	return manager{binary}
}

func (m manager) mebibytes() float64 {
	peak, err := m.PeakMebibytes()
	must(err)
	return peak
}

func (m manager) cpuMilliseconds() float64 {
	total, err := m.CPUMilliseconds()
	must(err)
	return total
}

// managerOptions are for the benchmark's own controllers.
func managerOptions() ctrl.Options {
	return ctrl.Options{
		Scheme:     kit.Scheme(),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: ptr.To(true)},
	}
}

// size is what was measured at one size of cluster.
type size struct{ cpu, memory, restart []float64 }

func benchScale(ctx context.Context, results *table) {
	cluster, err := sim.Start("--pvclaimbinder-sync-period=1h")
	must(err)
	defer func() { must(cluster.Stop()) }()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r := rig{cluster.NewKit(kit.Kit{Gomega: expect}, "bench"), new(int)}
	r.Ctx, r.Patience, r.Poll = ctx, 20*time.Minute, 100*time.Millisecond
	mgr, err := ctrl.NewManager(cluster.Config, managerOptions())
	must(err)
	fleet := reconcile.AsReconciler[*berth.DiskLedger](mgr.GetClient(), &agents{Client: mgr.GetClient()})
	must(ctrl.NewControllerManagedBy(mgr).For(&berth.DiskLedger{}).WithOptions(retry.Controller(4, time.Second)).
		Complete(fleet))
	go func() { _ = mgr.Start(ctx) }() // A failure shows as a wait that times out.
	r.Make(&berth.DiskPool{
		ObjectMeta: metav1.ObjectMeta{Name: r.Pool},
		Spec:       berth.DiskPoolSpec{Disks: []berth.DiskRule{{Name: "all", Type: berth.DiskPath, Path: "/mnt/p*"}}},
	})

	m := startManager(cluster)
	defer func() { m.Stop() }()
	var sizes []size
	have, made := 0, 0
	for _, want := range []int{*nodes / 10, *nodes} {
		fmt.Fprintf(os.Stderr, "Growing the cluster to %d nodes\n", want)
		m.Stop()
		populate(r, have, want)
		m, have = startManager(cluster), want
		kit.Await(r.Kit, "/"+r.Pool, func(g Gomega, p *berth.DiskPool) {
			g.Expect(p.Status.ReservedBytes).To(BeNumerically(">=", int64(want)*volumesPerNode*100<<30))
			g.Expect(meta.IsStatusConditionTrue(p.Status.Conditions, berth.ConditionReady)).To(BeTrue())
		})
		awaitIdle(r, m)
		var s size
		for range *runs {
			// The scheduler's own work on a claim grows with the square of the nodes that it may choose from.
			task := func() { r.Task(r.name()).On(nodeName(made%have)).Volume("data", "1Gi").Create(); made++ }
			restart := func() {
				m.Stop()
				task()
				m = startManager(cluster)
			}
			s.restart = append(s.restart, r.seconds(restart, r.bound(made+1)))
			awaitIdle(r, m)
			before := m.cpuMilliseconds()
			for range batch {
				task()
			}
			r.seconds(func() {}, r.bound(made))
			awaitIdle(r, m)
			s.cpu, s.memory = append(s.cpu, (m.cpuMilliseconds()-before)/batch), append(s.memory, m.mebibytes())
		}
		sizes = append(sizes, s)
	}
	small, full := sizes[0], sizes[1]
	perVolume := func(s size, nodes int) float64 { return median(s.memory) * 1024 / float64(nodes*volumesPerNode) }
	results.add(row{name: "Manager CPU per volume provisioned, against a tenth of the size", unit: "ms",
		figure: median(full.cpu), baseline: median(small.cpu), target: 1.5})
	results.add(row{name: "Manager memory per volume, against a tenth of the size", unit: "KiB",
		figure: perVolume(full, *nodes), baseline: perVolume(small, *nodes/10), target: 1.5})
	results.add(row{name: fmt.Sprintf("Manager peak memory with %d nodes", *nodes), unit: "MiB",
		figure: median(full.memory), target: 400})
	results.add(row{name: "Manager restart to first volume Bound", unit: "s", figure: median(full.restart), target: 15})
	results.add(row{name: fmt.Sprintf("Writes by anyone, leases aside, in %s at rest", *rest), unit: "writes",
		figure: writesAtRest(r, cluster)})
}

// awaitIdle waits for a second in which the manager uses under a fiftieth of a core.
func awaitIdle(r rig, m manager) {
	last := -1e9
	r.Eventually(func() float64 {
		before := last
		last = m.cpuMilliseconds()
		return last - before
	}, r.Patience, time.Second).Should(BeNumerically("<", 20))
}

// writesAtRest counts by the API server's own metrics, so failed and empty writes count too.
func writesAtRest(r rig, cluster *sim.Cluster) float64 {
	count := func() (total float64) {
		out, err := cluster.Kubectl("", "get", "--raw", "/metrics")
		must(err)
		for line := range strings.Lines(out) {
			isWrite := strings.HasPrefix(line, "apiserver_request_total{") && writeVerb.MatchString(line)
			if isWrite && !housekeeping.MatchString(line) {
				n, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
				must(err)
				total += n
			}
		}
		return total
	}
	before := count()
	select {
	case <-time.After(*rest):
	case <-r.Ctx.Done():
	}
	must(r.Ctx.Err())
	return count() - before
}

var (
	writeVerb = regexp.MustCompile(`verb="(POST|PUT|PATCH|APPLY|DELETE)"`)
	// The API server keeps its own lease and endpoints.
	housekeeping = regexp.MustCompile(`resource="(leases|endpoints|endpointslices)"`)
)

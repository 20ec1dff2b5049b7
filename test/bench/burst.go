//go:build bench

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// burstClaims is how many volumes the snapshots of a burst are spread over.
const burstClaims = 10

// benchBurst times snapshots that are asked for at once on one simulated node, with the real agent.
func benchBurst(ctx context.Context, results *table) {
	cluster, err := sim.Start()
	must(err)
	defer func() { must(cluster.Stop()) }()
	must(cluster.AddSnapshots())
	defer startManager(cluster).Stop()
	w := cluster.NewWorld(expect, "burst")
	w.Ctx, w.Patience, w.Poll = ctx, 10*time.Minute, 50*time.Millisecond
	w.DiskPool.Spec.EraseAfter, w.Options.Interval = kit.Span(0), 5*time.Second
	w.Open(sim.Disks{"/mnt/p": 10_000})
	r, class := rig{w.Kit, new(int)}, w.NewSnapshotClass("bench")
	var claims []string
	for i := range burstClaims {
		claims = append(claims, r.name())
		r.Make(r.NewClaim(claims[i], "10Mi"))
	}
	r.Make(class, r.NewPod("user", claims...))
	r.Pod("user")

	burst := func(count int) float64 {
		contents := r.seconds(func() {
			for i := range count {
				r.Make(r.NewSnapshot(r.name(), claims[i%burstClaims], class.Name))
			}
		}, r.contentsReady(count))
		ready := contents + r.seconds(func() {}, r.snapshotsReady(count))
		deleted := r.seconds(func() {
			must(r.Client.DeleteAllOf(ctx, &snapshots.Snapshot{}, client.InNamespace(r.Namespace)))
		}, func() bool { return len(r.Holdings()) == burstClaims && r.contentsReady(0)() })
		fmt.Fprintf(os.Stderr, "%d snapshots: contents ready in %.1f s, snapshots in %.1f s; deleted in %.1f s\n",
			count, contents, ready, deleted)
		return ready
	}
	// The first also waits for the controllers to start.
	burst(1)
	took := map[int][]float64{}
	for range *runs {
		for _, count := range []int{10, 100} {
			took[count] = append(took[count], burst(count))
		}
	}
	results.add(row{name: "100 snapshots at once on one node, beside 10", unit: "s",
		figure: median(took[100]), baseline: median(took[10]), target: 12})
}

// snapshotsReady reports whether there are so many snapshots, and all are ready.
func (r rig) snapshotsReady(n int) func() bool {
	return func() bool {
		var list snapshotv1.VolumeSnapshotList
		r.list(&list, client.InNamespace(r.Namespace))
		waits := func(s snapshots.Snapshot) bool { return !snapshots.Ready(&s) }
		return len(list.Items) == n && !slices.ContainsFunc(list.Items, waits)
	}
}

// contentsReady does the same for contents, which are Berth's part. The rest is the upstream controller's.
func (r rig) contentsReady(n int) func() bool {
	return func() bool {
		var list snapshotv1.VolumeSnapshotContentList
		r.list(&list)
		waits := func(c snapshots.Content) bool { return snapshots.Handle(&c) == "" }
		return len(list.Items) == n && !slices.ContainsFunc(list.Items, waits)
	}
}

//go:build bench

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/lab"
)

// singles is how many pods each run starts one at a time. A kubelet looks at its containers once a
// second, so a few would show that more than anything else.
const singles = 10

// rig is a kit that times things through its cache.
type rig struct {
	*kit.Kit
	serial *int
}

func (r rig) on(class string) rig {
	k := *r.Kit
	k.Pool = class
	return rig{&k, r.serial}
}

func (r rig) name() string {
	*r.serial++
	return fmt.Sprint("b", *r.serial)
}

func (r rig) seconds(work func(), done func() bool) float64 {
	start := time.Now()
	work()
	r.Soon(func(g Gomega) {
		if r.Ctx.Err() != nil {
			StopTrying("interrupted").Now()
		}
		g.Expect(done()).To(BeTrue())
	})
	return time.Since(start).Seconds()
}

func (r rig) list(into client.ObjectList, opts ...client.ListOption) {
	must(r.Cache.List(r.Ctx, into, append(opts, client.UnsafeDisableDeepCopy)...))
}

func (r rig) bound(n int) func() bool {
	return func() bool {
		var list corev1.PersistentVolumeClaimList
		r.list(&list, client.InNamespace(r.Namespace))
		unbound := func(c corev1.PersistentVolumeClaim) bool { return c.Status.Phase != corev1.ClaimBound }
		return len(slices.DeleteFunc(list.Items, unbound)) == n
	}
}

func (r rig) running(n int) func() bool {
	return func() bool {
		var list corev1.PodList
		r.list(&list, client.InNamespace(r.Namespace))
		return len(slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })) == n
	}
}

func (r rig) pods(n int, change func(*corev1.PersistentVolumeClaim, *corev1.Pod)) func() {
	return func() {
		for range n {
			name := r.name()
			claim, pod := r.NewClaim(name, "1Mi"), r.NewPod(name, name)
			if change != nil {
				change(claim, pod)
			}
			r.Make(claim, pod)
		}
	}
}

// release removes the tasks and pods, and then times the deletion of the claims until all space is free.
func (r rig) release() float64 {
	in := client.InNamespace(r.Namespace)
	must(r.Client.DeleteAllOf(r.Ctx, &berth.StatefulTask{}, in))
	r.Soon(func(g Gomega) {
		must(r.Client.DeleteAllOf(r.Ctx, &corev1.Pod{}, in, client.GracePeriodSeconds(1)))
		g.Eventually(r.Pods, time.Minute, 200*time.Millisecond).Should(BeEmpty())
	})
	return r.seconds(func() { must(r.Client.DeleteAllOf(r.Ctx, &corev1.PersistentVolumeClaim{}, in)) }, func() bool {
		var pvs corev1.PersistentVolumeList
		r.list(&pvs)
		return len(pvs.Items) == 0 && len(r.Holdings()) == 0
	})
}

func (r rig) pool(name string, mebibytes ...int64) {
	pool := &berth.DiskPool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: berth.DiskPoolSpec{EraseAfter: kit.Span(0)}}
	for i, hostname := range []string{"node1", "node2", "host3"} {
		pool.Spec.Disks = append(pool.Spec.Disks, berth.DiskRule{
			Name: fmt.Sprint(name, i), Type: berth.DiskRoot,
			MaxCapacity:  resource.NewQuantity(mebibytes[i]<<20, resource.BinarySI),
			NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: hostname}},
		})
	}
	must(client.IgnoreAlreadyExists(r.Client.Create(r.Ctx, pool)))
	kit.Await(r.Kit, "/"+name, func(g Gomega, p *berth.DiskPool) { g.Expect(p.Status.Disks).To(BeEquivalentTo(3)) })
}

func openLab(ctx context.Context, l *lab.Lab) rig {
	must(l.InstallCheckout(ctx))
	config, err := l.Config()
	must(err)
	mgr, err := ctrl.NewManager(config, managerOptions())
	must(err)
	addFloor(mgr)
	go func() { _ = mgr.Start(ctx) }() // A failure shows as a wait that times out.
	mgr.GetCache().WaitForCacheSync(ctx)
	c, err := client.New(config, client.Options{Scheme: kit.Scheme()})
	must(err)
	r := rig{&kit.Kit{
		Gomega: expect, Client: c, Cache: mgr.GetCache(), Ctx: ctx, Namespace: "default",
		Patience: 5 * time.Minute, Poll: 5 * time.Millisecond,
	}, new(int)}
	must(client.IgnoreAlreadyExists(c.Create(ctx, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: floorClass}, Provisioner: floorProvisioner,
		VolumeBindingMode: ptr.To(storagev1.VolumeBindingWaitForFirstConsumer),
	})))
	for _, n := range l.Nodes {
		_, err := n.Run(ctx, "mkdir -p "+floorDir)
		must(err)
	}
	r.pool("roomy", 500, 500, 500)
	r.pool("exact", 45, 10, 5)
	return r
}

// withLab uses the lab that is up, or else one of its own.
func withLab(ctx context.Context, work func(rig, *lab.Lab)) {
	l := lab.Open(os.Stderr)
	if !l.Running() {
		defer func() { must(l.Down()) }()
		must(l.Up(ctx))
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	work(openLab(ctx, l), l)
}

func benchLab(ctx context.Context, results *table) {
	withLab(ctx, func(r rig, l *lab.Lab) { measureLab(r, l, results) })
}

func measureLab(base rig, l *lab.Lab, results *table) {
	samples := map[string][]float64{}
	note := func(measure, class string, seconds float64) {
		samples[measure+class] = append(samples[measure+class], seconds)
	}
	// The classes take turns, so that a drift in the machine touches them alike.
	for range *runs {
		classes := slices.DeleteFunc([]string{floorClass, "roomy", *class}, func(name string) bool { return name == "" })
		for _, class := range classes {
			r := base.on(class)
			for n := 1; n <= singles; n++ {
				toBound := r.seconds(r.pods(1, nil), r.bound(n))
				note("one", class, toBound)
				note("pod", class, toBound+r.seconds(func() {}, r.running(n)))
			}
			if class == "roomy" {
				r.release()
				for n := 1; n <= singles; n++ {
					note("task", class, r.seconds(func() { r.Task(r.name()).Volume("data", "1Mi").Create() }, r.running(n)))
				}
			}
			r.release()
			note("burst", class, r.seconds(r.pods(50, nil), r.bound(50)))
			note("release", class, r.release())
		}
		for _, class := range []string{"roomy", "exact"} {
			r := base.on(class)
			create := func() { r.Task(r.name()).Replicas(60).Volume("data", "1Mi").Create() }
			note("places", class, r.seconds(create, r.bound(60)))
			r.release()
		}
	}
	of := func(key string) float64 { return median(samples[key]) }
	beside := func(name, own, theirs string, target float64) row {
		r := row{name: name, unit: "s", figure: of(own + "roomy"), baseline: of(theirs + floorClass), target: target}
		if *class != "" {
			r.other = of(theirs + *class)
		}
		return r
	}
	rows := []row{
		beside("One claim, created to Bound", "one", "one", 2.5),
		beside("50 pods with a claim each, all Bound", "burst", "burst", 1.15),
		beside("50 claims deleted, all space free", "release", "release", 1.2),
		beside("StatefulTask applied to pod Running", "task", "pod", 1.1),
		{name: "60 instances into exactly 60 uneven places, against room to spare", unit: "s",
			figure: of("placesexact"), baseline: of("placesroomy"), target: 1.5},
	}
	for _, r := range rows {
		results.add(r)
	}
	must(os.WriteFile(*drawing, []byte(draw(rows)), 0o644))
	results.add(row{name: "Agent memory with 200 volumes", unit: "MiB",
		figure: agentMemory(base.on("roomy"), l.Nodes[0]), target: 64})
}

// agentMemory is the resident set, which counts the program's own pages too. A node runs only 110
// pods, so these are never scheduled.
func agentMemory(r rig, n *lab.Node) float64 {
	defer r.release()
	var sizes []float64
	r.seconds(r.pods(200, func(c *corev1.PersistentVolumeClaim, pod *corev1.Pod) {
		c.Annotations = map[string]string{volume.AnnSelectedNode: n.Name}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/never"}}
	}), r.bound(200))
	for ticks := time.Tick(5 * time.Second); len(sizes) < *runs; <-ticks {
		sizes = append(sizes, agentMebibytes(r.Ctx, n, "VmRSS"))
	}
	return median(sizes)
}

// agentMebibytes reads one of the kernel's figures on a node's agent.
func agentMebibytes(ctx context.Context, n *lab.Node, figure string) float64 {
	out, err := n.Run(ctx, `for p in /proc/[0-9]*; do
		if grep -qa '^/berth.agent' $p/cmdline; then awk '/`+figure+`/ {print $2}' $p/status; fi
	done`)
	must(err)
	kibibytes, err := strconv.ParseFloat(out, 64)
	must(err)
	return kibibytes / 1024
}

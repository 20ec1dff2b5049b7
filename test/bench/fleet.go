//go:build bench

package main

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/test/kit"
)

const (
	nodesPerRack   = 10
	volumesPerNode = 10
	volumesPerRack = nodesPerRack * volumesPerNode
	strangers      = 20
	rackLabel      = "example.com/rack"
	// racksAtOnce bounds how many racks' volumes are being made or released.
	racksAtOnce = 2
)

func nodeName(n int) string { return fmt.Sprintf("node%04d", n) }
func rackName(n int) string { return fmt.Sprint("rack", n) }

// fleet is a cluster of simulated nodes in racks. Each rack has a namespace, with a StatefulSet that keeps to it.
type fleet struct {
	rig
	racks int
}

// addNodes adds each with its unrelated pods, and a pool over all.
func (f fleet) addNodes() {
	var all errgroup.Group
	all.SetLimit(8)
	for n := range f.racks * nodesPerRack {
		all.Go(func() error {
			err := f.Client.Create(f.Ctx, newNode(n))
			for s := 0; s < strangers && err == nil; s++ {
				pod := f.NewPod(fmt.Sprint("stranger-", n, "-", s))
				pod.Namespace, pod.Spec.NodeName = "kube-public", nodeName(n)
				pod.Annotations = map[string]string{"example.com/config": strings.Repeat("x", 1000)}
				err = f.Client.Create(f.Ctx, pod)
			}
			return err
		})
	}
	must(all.Wait())
	f.Make(&berth.DiskPool{
		ObjectMeta: metav1.ObjectMeta{Name: f.Pool},
		Spec:       berth.DiskPoolSpec{Disks: []berth.DiskRule{{Name: "all", Type: berth.DiskPath, Path: "/mnt/p*"}}},
	})
}

func newNode(n int) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("16"),
		corev1.ResourceMemory: resource.MustParse("64Gi"),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	ready := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	labels := map[string]string{corev1.LabelHostname: nodeName(n), rackLabel: rackName(n / nodesPerRack)}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName(n), Labels: labels},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: ready},
	}
}

func (f fleet) awaitDisks() {
	kit.Await(f.Kit, "/"+f.Pool, func(g Gomega, p *berth.DiskPool) {
		g.Expect(p.Status.Disks).To(BeEquivalentTo(f.racks * nodesPerRack * disksPerNode))
		g.Expect(meta.IsStatusConditionTrue(p.Status.Conditions, berth.ConditionReady)).To(BeTrue())
	})
}

// awaitPoolStatus waits for the last write of any work: in a large cluster, a pool's status lags its ledgers.
func (f fleet) awaitPoolStatus() {
	kit.Await(f.Kit, "/"+f.Pool, func(g Gomega, p *berth.DiskPool) {
		var ledgers berth.DiskLedgerList
		f.list(&ledgers)
		var reserved int64
		for _, ledger := range ledgers.Items {
			for _, r := range ledger.Spec.Reservations {
				reserved += r.Bytes
			}
		}
		g.Expect(p.Status.ReservedBytes).To(Equal(reserved))
	})
}

func (f fleet) rack(n int) rig {
	k := *f.Kit
	k.Namespace = rackName(n)
	return rig{&k, f.serial}
}

// byRack starts work on each rack, as soon as an earlier one is done.
func (f fleet) byRack(start func(rig), done func(rig) func() bool) {
	for n := range f.racks + racksAtOnce {
		if n >= racksAtOnce {
			f.seconds(func() {}, done(f.rack(n-racksAtOnce)))
		}
		if n < f.racks {
			start(f.rack(n))
		}
	}
}

// provision leaves the rest to the StatefulSet controller, the scheduler, Berth and the volume binder.
func (f fleet) provision() {
	f.byRack(func(r rig) {
		set := r.NewStatefulSet("db", volumesPerRack, r.NewClaim("data", "100Gi"))
		set.Spec.Template.Spec.NodeSelector = map[string]string{rackLabel: r.Namespace}
		r.Make(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}, set)
	}, func(r rig) func() bool { return r.running(volumesPerRack) })
}

// drain empties one node of every rack, all at once. It returns how many volumes moved.
func (f fleet) drain() (moved int) {
	var drains []*berth.VolumeOperation
	for n := range f.racks {
		node := nodeName(n * nodesPerRack)
		drains = append(drains, &berth.VolumeOperation{
			ObjectMeta: metav1.ObjectMeta{Name: "drain-" + node},
			Spec:       berth.VolumeOperationSpec{Drain: &berth.NodeDisks{Node: berth.NodeName(node)}},
		})
		f.Make(drains[n])
	}
	for _, drain := range drains {
		f.seconds(func() {}, func() bool {
			must(f.Cache.Get(f.Ctx, client.ObjectKeyFromObject(drain), drain))
			return operation.Finished(drain)
		})
		expect.Expect(operation.Succeeded(drain)).To(BeTrue(), operation.Message(drain))
		moved += int(drain.Status.Drain.Moved)
	}
	f.byRack(func(rig) {}, func(r rig) func() bool { return r.running(volumesPerRack) })
	expect.Expect(moved).To(BeNumerically(">", 0))
	return moved
}

// releaseAll ends when no ledger has a volume of a rack's, and no PersistentVolume is left for one.
func (f fleet) releaseAll() {
	f.byRack(func(r rig) {
		in := client.InNamespace(r.Namespace)
		must(r.Client.DeleteAllOf(r.Ctx, &appsv1.StatefulSet{}, in))
		r.seconds(func() {}, r.running(0))
		must(r.Client.DeleteAllOf(r.Ctx, &corev1.PersistentVolumeClaim{}, in))
	}, func(r rig) func() bool { return r.bound(0) })
	f.seconds(func() {}, func() bool {
		var (
			pvs     corev1.PersistentVolumeList
			ledgers berth.DiskLedgerList
		)
		f.list(&pvs)
		f.list(&ledgers)
		return !slices.ContainsFunc(pvs.Items, func(pv corev1.PersistentVolume) bool {
			return pv.Spec.ClaimRef.Namespace != f.Namespace
		}) && !slices.ContainsFunc(ledgers.Items, f.holdsRacks)
	})
}

func (f fleet) holdsRacks(l berth.DiskLedger) bool {
	return slices.ContainsFunc(l.Spec.Reservations, func(r berth.Reservation) bool {
		return r.Claim.Namespace != f.Namespace
	})
}

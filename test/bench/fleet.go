//go:build bench

package main

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/volumes"
)

const (
	disksPerNode   = 6
	volumesPerNode = 10
	strangers      = 20
)

func nodeName(n int) string { return fmt.Sprintf("node%04d", n) }

// agents stands in for every node's agent: it reports six disks, and each reservation as done.
type agents struct{ client.Client }

func (a *agents) Reconcile(ctx context.Context, l *berth.DiskLedger) (ctrl.Result, error) {
	if !l.Authentic() || len(l.Spec.Rules) == 0 {
		return ctrl.Result{}, nil
	}
	rule := l.Spec.Rules[0]
	status := berth.DiskLedgerStatus{ObservedGeneration: l.Generation, ObservedEpoch: l.Spec.Epoch}
	for d := range disksPerNode {
		status.Disks = append(status.Disks, berth.DiskStatus{
			ID: fmt.Sprint(l.Name, "-d", d), Path: fmt.Sprint("/mnt/p", d),
			Pool: rule.Pool, Rule: rule.Name, Type: rule.Type, State: berth.DiskHealthy,
			Labels: map[string]string{
				berth.LabelType: string(rule.Type), berth.LabelFilesystem: "xfs", berth.LabelRotational: "false",
			},
			Filesystem: fmt.Sprint("8:", d), TotalBytes: 1 << 40, CapacityBytes: 1 << 40, SharedBytes: 1 << 40,
		})
	}
	for _, r := range l.Spec.Reservations {
		state := berth.VolumeMade
		if r.State == berth.Released {
			state = berth.VolumeGone
		}
		status.Volumes = append(status.Volumes, berth.VolumeStatus{ID: r.ID, Disk: r.Disk, Bytes: r.Bytes, State: state})
	}
	if equality.Semantic.DeepEqual(status, l.Status) {
		return ctrl.Result{}, nil
	}
	base := l.DeepCopy()
	l.Status = status
	return ctrl.Result{}, a.Status().Patch(ctx, l, client.MergeFrom(base))
}

// populate adds nodes, each with its bound volumes and unrelated pods. The manager adopts the
// volumes from their PersistentVolumes, which is far quicker than scheduling each.
func populate(r rig, from, to int) {
	var all errgroup.Group
	all.SetLimit(8)
	for n := from; n < to; n++ {
		all.Go(func() (err error) {
			create := func(o client.Object) {
				if err == nil {
					err = r.Client.Create(r.Ctx, o)
				}
			}
			create(newNode(nodeName(n)))
			for v := range volumesPerNode {
				claim, pv := boundPair(r, n, v)
				create(claim)
				pv.Spec.ClaimRef.UID = claim.UID
				create(pv)
			}
			for s := range strangers {
				pod := r.NewPod(fmt.Sprint("stranger-", n, "-", s))
				pod.Namespace, pod.Spec.NodeName = "kube-public", nodeName(n)
				pod.Annotations = map[string]string{"example.com/config": strings.Repeat("x", 1000)}
				create(pod)
			}
			return err
		})
	}
	must(all.Wait())
}

func newNode(name string) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("16"),
		corev1.ResourceMemory: resource.MustParse("64Gi"),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	ready := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: ready},
	}
}

func boundPair(r rig, n, v int) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := r.NewClaim(fmt.Sprint("data-", n, "-", v), "100Gi", volume.AnnBindCompleted, "yes")
	claim.Namespace = "default"
	ledger := &berth.DiskLedger{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName(n)}, Spec: berth.DiskLedgerSpec{Hostname: nodeName(n)},
	}
	pv := volumes.New(ledger, &berth.Reservation{
		ID: volumes.NewID(), Pool: r.Pool, Disk: fmt.Sprint(nodeName(n), "-d", v%disksPerNode),
		Path: fmt.Sprint("/mnt/p", v%disksPerNode), Bytes: 100 << 30,
		ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		Claim:         berth.ClaimRef{Namespace: claim.Namespace, Name: claim.Name, UID: types.UID(claim.Name)},
	}, claim.Spec.AccessModes)
	claim.Spec.VolumeName = pv.Name
	return claim, pv
}

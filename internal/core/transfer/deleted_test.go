package transfer_test

import (
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/lifecycle"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/test/sample"
)

func second(n int64) metav1.Time { return metav1.Unix(n, 0) }

// lived is the PersistentVolume of a claim "data" that was made and deleted at those seconds.
func lived(uid types.UID, from, until int64) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: second(from)}}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: sample.Namespace, Name: "data", UID: uid}
	pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased, LastPhaseTransitionTime: new(second(until))}
	return pv
}

func TestWhatKeepsADeletedClaimsVolume(t *testing.T) {
	type clone = corev1.PersistentVolumeClaim
	type snapshot = snapshots.Snapshot
	failure := &snapshotv1.VolumeSnapshotError{Message: new(berth.PrefixFailed + "no room")}
	for name, c := range map[string]struct {
		change          func(*clone, *snapshot)
		clone, snapshot string
	}{
		"asked for in time": {func(*clone, *snapshot) {}, "claim clone", "snapshot nightly"},
		"asked for later": {
			func(c *clone, s *snapshot) { c.CreationTimestamp, s.CreationTimestamp = second(21), second(21) }, "", "",
		},
		"made": {
			func(c *clone, s *snapshot) { c.Spec.VolumeName, s.Status.CreationTime = "pv", new(second(25)) }, "", "",
		},
		"deleted": {func(c *clone, s *snapshot) {
			c.DeletionTimestamp, s.DeletionTimestamp = new(second(25)), new(second(25))
		}, "", ""},
		"never to be made": {
			func(c *clone, s *snapshot) { c.Spec.StorageClassName, s.Status.Error = new("nfs"), failure }, "", "",
		},
		"of another claim": {func(c *clone, s *snapshot) {
			c.Spec.DataSource.Name, s.Spec.Source.PersistentVolumeClaimName = "log", new("log")
		}, "", ""},
	} {
		g, pv, now := NewWithT(t), lived("first", 10, 20), time.Unix(30, 0)
		pools := map[string]cluster.Pool{sample.PoolName: sample.Pool()}
		claim := sample.Claim("clone", 10)
		claim.Spec.StorageClassName = new(sample.PoolName)
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "data"}
		s, _ := sample.Snapshot("nightly")
		claim.CreationTimestamp, s.CreationTimestamp = second(20), second(20)
		c.change(claim, s)
		g.Expect(lifecycle.NameOfFirst(transfer.Awaiting(pv, []*clone{claim}, nil, pools, now))).To(Equal(c.clone), name)
		g.Expect(lifecycle.NameOfFirst(transfer.Awaiting(pv, nil, []*snapshot{s}, pools, now))).To(Equal(c.snapshot), name)
	}
}

func TestARequestMeansTheClaimThatHadTheNameThen(t *testing.T) {
	g, now := NewWithT(t), time.Unix(60, 0)
	pvs := []*corev1.PersistentVolume{lived("second", 30, 40), lived("first", 10, 20)}
	g.Expect(transfer.ClaimWhenAsked(second(15), pvs, now).UID).To(BeEquivalentTo("first"))
	g.Expect(transfer.ClaimWhenAsked(second(35), pvs, now).UID).To(BeEquivalentTo("second"))
	g.Expect(transfer.ClaimWhenAsked(second(45), pvs, now)).To(BeNil())
}

func TestACloneKeepsToTheSourceThatItBeganFrom(t *testing.T) {
	g, clone, source := NewWithT(t), sample.Claim("clone", 10), cluster.Source{Data: "second"}
	g.Expect(transfer.Unchanged(clone, source)).To(Equal(source), "it has not begun")
	clone.Annotations = claims.SourceMark(clone, "second")
	g.Expect(transfer.Unchanged(clone, source)).To(Equal(source))
	clone.Annotations = claims.SourceMark(clone, "first")
	g.Expect(transfer.Unchanged(clone, source).Refusal).To(HaveField("Reason", berth.ReasonSourceNotReady))
	clone.UID = "from a backup"
	g.Expect(transfer.Unchanged(clone, source)).To(Equal(source))
}

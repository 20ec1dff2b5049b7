package transfer

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/lifecycle"
)

func TestAStopCopyWaitsForAPodThatRunsToItsEnd(t *testing.T) {
	once := func(s *scene) { s.pods[0].Spec.RestartPolicy = corev1.RestartPolicyNever }
	ofJob := func(s *scene) { s.pods[0].OwnerReferences[0].Kind = "Job" }
	for name, c := range map[string]struct{ before, whenClosed func(*scene) }{
		"one that never restarts": {once, func(*scene) {}},
		"a Job's":                 {ofJob, func(*scene) {}},
		"one that comes late":     {func(*scene) {}, once},
	} {
		t.Run(name, func(t *testing.T) {
			s := caughtUp(t, c.before)
			c.whenClosed(s)
			for volume := range 2 {
				s.reads(volume, berth.CopyStatus{CaughtUp: true, Token: "closed"})
				s.Expect(s.evicted).To(BeEmpty())
			}
			s.after(time.Hour)
			s.Expect(s.fill().Failure).To(BeEmpty())
			s.Expect(s.reader()).
				To(And(HaveField("Phase", berth.MoveCopying), HaveField("Waiting", ContainSubstring("pod db to end"))))
			s.pods = nil
			s.step()
			s.Expect(s.reader().Phase).To(Equal(berth.MoveClosing))
		})
	}
}

func TestAnUninstallOpensTheSourceOfAStopCopy(t *testing.T) {
	s := caughtUp(t, func(*scene) {})
	s.uninstalling = true
	s.step()
	s.Expect(s.reader().Phase).To(Equal(berth.MoveCopying))
	s.Expect(s.fill().Failure).To(ContainSubstring("Berth is being uninstalled"))
}

// closed takes a scene to the eviction of its pods.
func closed(s *scene) *scene {
	for volume := range 2 {
		s.reads(volume, berth.CopyStatus{CaughtUp: true, Token: "closed"})
	}
	s.Expect(s.evicted).To(Equal(s.pods))
	s.pods[0].DeletionTimestamp = &metav1.Time{}
	return s
}

func TestAStopCopyOpensItsSourceAtOnceWhenItsTargetsNodeIsCutOff(t *testing.T) {
	s := closed(caughtUp(t, func(*scene) {}))
	s.b.Object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	s.step()
	s.Expect(s.a.Ledger.Spec.Reservations).To(HaveEach(WithTransform(
		func(r berth.Reservation) bool { return lifecycle.Closed(&r) }, BeFalse())))
	s.Expect(s.fill().Failure).To(Equal("node b is not ready or is gone"))
}

func TestAStopCopyOpensItsSourceAtOnceWhenItsTargetsDiskDies(t *testing.T) {
	s := closed(caughtUp(t, func(*scene) {}))
	s.b.Ledger.Status.Disks[0].State, s.b.Ledger.Status.Disks[0].Message = berth.DiskMissing, "is not mounted"
	s.step()
	s.Expect(lifecycle.Closed(s.source())).To(BeFalse())
	s.Expect(s.fill().Failure).To(ContainSubstring("is not mounted"))
}

func TestAStopCopyIsUndoneAtOnceIfItsBudgetAllowsOnlySomeOfItsPods(t *testing.T) {
	s := closed(caughtUp(t, func(s *scene) {
		second := s.pods[0].DeepCopy()
		second.Name, second.UID = "second", "second"
		s.pods = append(s.pods, second)
	}))
	s.denied = "the budget needs 1 pod"
	s.step()
	s.Expect(s.source().Readers[0].Closes()).To(BeFalse())
	s.Expect(s.fill().Failure).To(ContainSubstring("cannot all be stopped at once: the budget needs 1 pod"))
}

func TestAStopThatTheLastReleaseBeganIsBegunAgain(t *testing.T) {
	s := caughtUp(t, func(*scene) {})
	for _, r := range s.a.Ledger.Spec.Reservations {
		r.Readers[0].Phase, r.Readers[0].Token = berth.MoveStopping, ""
	}
	s.step()
	s.Expect(s.reader().Phase).To(Equal(berth.MoveCopying))
	s.step()
	closed(s)
}

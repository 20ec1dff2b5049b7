package transfer

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/test/sample"
)

var timeouts = plan.DefaultTimeouts

func optionsAt(now time.Time) plan.Options {
	return plan.Options{Timeouts: timeouts, Now: now, NewID: func() berth.VolumeID { return "closed" }}
}

// scene is node a with the volumes data and log, and node b with the targets of copies.
type scene struct {
	Gomega
	a, b    cluster.Machine
	pods    []*corev1.Pod
	denied  string
	now     time.Time
	memory  map[string]Memory
	evicted []*corev1.Pod
	notices []notice.Notice

	uninstalling bool
}

func newScene(t *testing.T, targets ...sample.Change) *scene {
	pod := sample.Pod("db", "data", "log")
	pod.Spec.NodeName = "a"
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}}
	s := &scene{
		Gomega: NewWithT(t), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), memory: map[string]Memory{},
		a: sample.Machine("a", 100, sample.Copier, sample.Volume("data", 10), sample.Volume("log", 10)),
		b: sample.Machine("b", 100, append(targets, sample.Copier)...), pods: []*corev1.Pod{pod},
	}
	s.step()
	return s
}

// step has each node decide once.
func (s *scene) step() {
	s.evicted = nil
	for _, m := range []*cluster.Machine{&s.a, &s.b} {
		s.a.Inventory, s.b.Inventory = inventory.Of(s.a.Ledger), inventory.Of(s.b.Ledger)
		p := Decide(&World{
			Machine: *m, Fleet: sample.Fleet(s.a, s.b), Denied: Denials{"db": s.denied, "second": s.denied},
			Pods: map[berth.VolumeID][]*corev1.Pod{"v-data": s.pods, "v-log": s.pods}, Uninstalling: s.uninstalling,
		}, s.memory[m.Node.Name], optionsAt(s.now))
		s.Expect(p.Forbidden).NotTo(HaveOccurred())
		for _, l := range p.Ledgers {
			m.Inventory = inventory.Of(l)
		}
		s.memory[m.Node.Name] = p.Memory
		s.notices = append(s.notices, p.Notices...)
		for _, action := range p.Actions {
			if evict, is := action.(plan.EvictPod); is {
				s.evicted = append(s.evicted, evict.Pod)
			}
		}
	}
}

func (s *scene) after(d time.Duration) {
	s.now = s.now.Add(d)
	s.step()
}

// reads is the word of a's agent on each copy from its nth volume.
func (s *scene) reads(n int, status berth.CopyStatus) {
	report := &s.a.Ledger.Status.Volumes[n]
	report.Reads = nil
	for _, reader := range s.a.Ledger.Spec.Reservations[n].Readers {
		status.To, status.Attempt = reader.To.Volume, reader.Attempt
		report.Reads = append(report.Reads, status)
	}
	s.step()
}

func (s *scene) source() *berth.Reservation { return s.a.Reservation("v-data") }
func (s *scene) fill() *berth.Fill          { return s.b.Ledger.Spec.Reservations[0].Fill }
func (s *scene) reader() berth.Reader       { return s.source().Readers[0] }

var aClone = sample.Volume("clone", 10, sample.FillingFrom("a", "data"))

func TestASourceIsPinnedUntilItsCopyIsWhole(t *testing.T) {
	s := newScene(t, aClone)
	s.Expect(s.reader()).To(And(HaveField("To", sample.Place("b", "clone")), HaveField("Peer.Address", "b")))
	s.Expect(s.fill().Peer.Address).To(Equal("a"))
	s.Expect([][]string{Peers(s.a.Ledger), Peers(s.b.Ledger)}).To(Equal([][]string{{"b"}, {"a"}}))
	s.reads(0, berth.CopyStatus{Passes: 1})
	s.Expect(s.source().Pinned()).To(BeTrue())
	sample.Whole(s.b.Reservation("v-clone"), &s.b.Ledger.Status.Volumes[0])
	s.step()
	s.Expect(s.source().Pinned()).To(BeFalse())
}

func TestCopiesFromOneVolumeTakeTurnsAndDoNotTimeOutMeanwhile(t *testing.T) {
	var targets []sample.Change
	for i := range maxReaders + 1 {
		targets = append(targets, sample.Volume(fmt.Sprint("clone", i), 1, sample.FillingFrom("a", "data")))
	}
	s := newScene(t, targets...)
	s.Expect(s.source().Readers).To(HaveLen(maxReaders))
	s.after(timeouts.Stall)
	s.Expect(s.fill().Abandoned()).To(BeTrue())
	s.step()
	s.Expect(s.source().Readers).To(ConsistOf(HaveField("To.Volume", berth.VolumeID("v-clone4"))))
}

func TestWhatEndsAnAttempt(t *testing.T) {
	for says, c := range map[string]struct {
		retried bool
		change  func(*scene)
	}{
		"cannot read": {true, func(s *scene) { s.reads(0, berth.CopyStatus{Failure: "cannot read"}) }},
		"writing to /mnt/p on b: full": {true, func(s *scene) {
			s.b.Ledger.Status.Volumes[0].Copy = &berth.CopyStatus{Failure: "full"}
		}},
		"that one's ledger, is gone": {false, func(s *scene) { s.a.Ledger.UID = "from a backup" }},
		"its source is gone":         {false, func(s *scene) { s.source().Revoked = true }},
		"no longer on its disk":      {false, func(s *scene) { s.a.Ledger.Status.Volumes[0].State = berth.VolumeLost }},
		"node b is gone":             {false, func(s *scene) { s.b.Object = nil }},
		"made no progress for 10m0s": {false, func(s *scene) { s.now = s.now.Add(timeouts.Stall) }},
		"its disk (b, /mnt/p)": {false, func(s *scene) {
			s.reads(0, berth.CopyStatus{Failure: "refused"})
			s.b.Disk("d-b").State = berth.DiskMissing
		}},
	} {
		s := newScene(t, aClone)
		c.change(s)
		s.step()
		s.Expect(s.fill().Failure).To(ContainSubstring(says))
		s.Expect(s.fill().Abandoned()).To(Equal(!c.retried), says)
		s.Expect(s.notices).To(ContainElement(HaveField("Reason", berth.ReasonCopyFailed)))
		if s.after(time.Hour); c.retried {
			s.step()
			s.Expect(s.fill()).To(And(HaveField("Failure", ""), HaveField("Attempt", int32(1))), says)
			s.Expect(s.reader().Attempt).To(BeEquivalentTo(1))
		}
	}
}

func TestASlowCopyGoesOnAndSpeaksAtEachQuarter(t *testing.T) {
	s := newScene(t, aClone)
	s.notices = nil
	for i := range int64(100) {
		s.now = s.now.Add(time.Minute)
		s.reads(0, berth.CopyStatus{Steps: i + 1, CoveredBytes: i, TotalBytes: 100})
	}
	s.Expect(s.fill().Failure).To(BeEmpty())
	s.Expect(s.notices).To(And(HaveLen(4), HaveEach(HaveField("Message", HaveSuffix("is copied")))))
}

// caughtUp is a scene in which both volumes are copied at one instant, and have caught up.
func caughtUp(t *testing.T, change func(*scene)) *scene {
	together := func(r *berth.Reservation, _ *berth.VolumeStatus) {
		r.Fill.CopyTerms = berth.CopyTerms{Consistency: berth.ConsistencyStop, Instant: "now", Members: 2}
	}
	s := newScene(t, sample.Volume("1", 10, sample.FillingFrom("a", "data"), together),
		sample.Volume("2", 10, sample.FillingFrom("a", "log"), together))
	change(s)
	s.reads(0, berth.CopyStatus{CaughtUp: true})
	s.Expect(s.reader().Phase).To(Equal(berth.MoveCopying))
	s.Expect(StopsPods(s.source())).To(BeTrue())
	s.reads(1, berth.CopyStatus{CaughtUp: true})
	return s
}

func TestPodsAreStoppedOnlyOnceAllTheirVolumesAreClosed(t *testing.T) {
	s := caughtUp(t, func(*scene) {})
	s.reads(0, berth.CopyStatus{Token: "closed"})
	s.Expect(s.reader().Phase).To(Equal(berth.MoveClosing))
	s.Expect(s.evicted).To(BeEmpty())
	s.reads(1, berth.CopyStatus{Token: "closed"})
	s.Expect(s.evicted).To(Equal(s.pods))

	s.pods[0].DeletionTimestamp = &metav1.Time{}
	s.step()
	s.Expect(s.reader().Phase).To(Equal(berth.MoveStopping))
	s.pods = []*corev1.Pod{sample.Pod("successor")}
	s.step()
	s.Expect(s.evicted).To(BeEmpty())
	s.Expect(s.a.Ledger.Spec.Reservations).
		To(HaveEach(HaveField("Readers", ConsistOf(HaveField("Phase", berth.MoveLastPass)))))
}

func TestWhatKeepsPodsRunning(t *testing.T) {
	s := caughtUp(t, func(s *scene) { s.denied = "the budget forbids it" })
	s.after(time.Hour)
	s.Expect(s.reader()).To(And(HaveField("Phase", berth.MoveCopying), HaveField("Waiting", s.denied)))
	s.Expect(s.fill().Failure).To(BeEmpty())

	s = caughtUp(t, func(s *scene) { s.pods[0].OwnerReferences = nil })
	s.Expect(s.fill().Failure).To(ContainSubstring("pod db has no controller"))

	s = caughtUp(t, func(*scene) {})
	s.pods = append(s.pods, sample.Pod("latecomer"))
	s.pods[1].Spec.NodeName = "a"
	s.reads(0, berth.CopyStatus{Token: "closed"})
	s.reads(1, berth.CopyStatus{Token: "closed"})
	s.Expect(s.evicted).To(BeEmpty())
	s.Expect(s.fill().Failure).To(ContainSubstring("pod latecomer has no controller"))

	s = caughtUp(t, func(*scene) {})
	s.after(time.Hour)
	s.Expect(s.reader().Phase).To(Equal(berth.MoveCopying))
	s.Expect(s.fill().Failure).To(ContainSubstring("longer than maxStop"))
}

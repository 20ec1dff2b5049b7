package write

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/view"
)

// store has one ledger, which it versions as the API server does. It refuses the cordon "bad".
type store struct {
	client.Client
	// gate holds up updates for as long as a test has locked it.
	gate sync.Mutex

	mu                        sync.Mutex
	ledger                    berth.DiskLedger
	asked, updates, conflicts int
}

func (s *store) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	*into.(*berth.DiskLedger) = *s.read()
	return nil
}

func (s *store) List(_ context.Context, into client.ObjectList, _ ...client.ListOption) error {
	if ledgers, ofLedgers := into.(*berth.DiskLedgerList); ofLedgers {
		ledgers.Items = []berth.DiskLedger{*s.read()}
	}
	return nil
}

func (s *store) read() *berth.DiskLedger {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.DeepCopy()
}

func (s *store) edit(change func(*berth.DiskLedger)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	version, _ := strconv.Atoi(s.ledger.ResourceVersion)
	before := slices.Clone(s.ledger.Spec.Cordons)
	change(&s.ledger)
	s.ledger.ResourceVersion = strconv.Itoa(version + 1)
	if !slices.Equal(before, s.ledger.Spec.Cordons) {
		s.ledger.Generation++
	}
}

func (s *store) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	s.mu.Lock()
	s.asked++
	s.mu.Unlock()
	s.gate.Lock()
	defer s.gate.Unlock()
	l := object.(*berth.DiskLedger)
	if l.ResourceVersion != s.read().ResourceVersion {
		s.conflicts++
		return apierrors.NewConflict(schema.GroupResource{}, l.Name, errors.New("it is old"))
	}
	if slices.Contains(l.Spec.Cordons, "bad") {
		return apierrors.NewBadRequest("bad")
	}
	s.edit(func(stored *berth.DiskLedger) { stored.Spec = *l.Spec.DeepCopy() })
	s.updates++
	*l = *s.read()
	return nil
}

// rig is a writer whose cache never hears of any change.
type rig struct {
	Gomega
	*store
	view   *view.View
	queues *Queues
}

func newRig(t *testing.T) *rig {
	r := &rig{Gomega: NewWithT(t), store: &store{}}
	r.ledger.Name, r.ledger.UID, r.ledger.ResourceVersion = "a", "first", "1"
	r.view = view.New(&store{ledger: r.ledger})
	r.queues = NewQueues(r.store, r.store, r.view)
	return r
}

func (r *rig) cached() *berth.DiskLedger {
	l, err := view.Find[berth.DiskLedger](context.Background(), r.view, "", "a")
	r.Expect(err).NotTo(HaveOccurred())
	return l
}

// cordon decides to add one, if the ledger has room for it.
func cordon(disk string, room int) Redecide {
	return func(l *berth.DiskLedger) *berth.DiskLedger {
		if len(l.Spec.Cordons) >= room {
			return nil
		}
		l = l.DeepCopy()
		l.Spec.Cordons = append(l.Spec.Cordons, disk)
		return l
	}
}

// request is a decision, and whether the queue may make it again.
type request struct {
	decide Redecide
	fixed  bool
}

func (r *rig) send(from *berth.DiskLedger, ask request) error {
	if ask.fixed {
		return r.queues.Update(context.Background(), ask.decide(from), nil)
	}
	return r.queues.Update(context.Background(), ask.decide(from), ask.decide)
}

// together lets requests arrive in order while an earlier one, which changes nothing, is being written.
func (r *rig) together(requests ...request) []error {
	var all sync.WaitGroup
	r.gate.Lock()
	all.Go(func() { _ = r.queues.Update(context.Background(), r.read(), nil) })
	r.Eventually(func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.asked
	}).Should(Equal(1))
	errs := make([]error, len(requests))
	for i, ask := range requests {
		all.Go(func() { errs[i] = r.send(r.cached(), ask) })
		r.Eventually(func() int {
			r.queues.mu.Lock()
			defer r.queues.mu.Unlock()
			return len(r.queues.byNode["a"].waiting)
		}).Should(Equal(i + 1))
	}
	r.gate.Unlock()
	all.Wait()
	r.updates--
	return errs
}

var conflict = MatchError(apierrors.IsConflict, "IsConflict")

func TestChangesThatWaitBecomeOneUpdateAndEachSeesThoseBeforeIt(t *testing.T) {
	r := newRig(t)
	errs := r.together(request{decide: cordon("z", 2)}, request{decide: cordon("y", 2)}, request{decide: cordon("x", 2)})
	r.Expect(errs).To(HaveExactElements(Succeed(), Succeed(), conflict))
	r.Expect(r.read().Spec.Cordons).To(Equal([]string{"z", "y"}))
	r.Expect([]int{r.updates, r.conflicts}).To(Equal([]int{1, 0}))
}

func TestOfTwoSpecsFromOneVersionOnlyTheFirstIsWritten(t *testing.T) {
	r := newRig(t)
	errs := r.together(request{decide: cordon("z", 9)}, request{cordon("y", 9), true}, request{cordon("x", 9), true})
	r.Expect(errs).To(HaveExactElements(Succeed(), Succeed(), conflict))
	r.Expect(r.read().Spec.Cordons).To(Equal([]string{"y", "z"}))
}

func TestAChangeThatIsRefusedOrPanicsFailsNoOther(t *testing.T) {
	r := newRig(t)
	faulty := func(l *berth.DiskLedger) *berth.DiskLedger {
		if len(l.Spec.Cordons) > 0 {
			panic("a bug")
		}
		return l.DeepCopy()
	}
	errs := r.together(request{decide: cordon("z", 9)}, request{decide: cordon("bad", 9)}, request{decide: faulty},
		request{decide: cordon("x", 9)})
	r.Expect(errs).To(HaveExactElements(
		Succeed(), MatchError(Denied, "Denied"), MatchError(ContainSubstring("a bug")), Succeed()))
	r.Expect(r.read().Spec.Cordons).To(Equal([]string{"z", "x"}))
}

func TestWhatBecomesOfAChangeThatIsOvertaken(t *testing.T) {
	report := func(l *berth.DiskLedger) { l.Status.ObservedEpoch = "full" }
	leader := func(l *berth.DiskLedger) { l.Spec.Cordons = []string{"other"} }
	remade := func(l *berth.DiskLedger) { l.UID = "second" }
	unlessFull := func(l *berth.DiskLedger) *berth.DiskLedger {
		if l.Status.ObservedEpoch == "full" {
			return nil
		}
		return cordon("own", 9)(l)
	}
	for name, c := range map[string]struct {
		by      func(*berth.DiskLedger)
		ask     request
		cordons []string
	}{
		"by a report that does not matter":   {report, request{decide: cordon("own", 9)}, []string{"own"}},
		"by a report that changes its mind":  {report, request{decide: unlessFull}, nil},
		"by a report, and it is fixed":       {report, request{cordon("own", 9), true}, []string{"own"}},
		"by a leader that leaves room":       {leader, request{decide: cordon("own", 2)}, []string{"other", "own"}},
		"by a leader that takes the room":    {leader, request{decide: cordon("own", 1)}, []string{"other"}},
		"by a leader, and it is fixed":       {leader, request{cordon("own", 9), true}, []string{"other"}},
		"by another ledger of the name":      {remade, request{decide: cordon("own", 9)}, nil},
		"by another ledger, and it is fixed": {remade, request{cordon("own", 9), true}, nil},
	} {
		r := newRig(t)
		r.edit(c.by)
		if err := r.send(r.cached(), c.ask); slices.Contains(c.cordons, "own") {
			r.Expect(err).To(Succeed(), name)
		} else {
			r.Expect(err).To(conflict, name)
		}
		r.Expect(r.read().Spec.Cordons).To(Equal(c.cordons), name)
		r.Expect(r.cached().ResourceVersion).To(Equal(r.read().ResourceVersion), name)
	}
}

func TestTheManagerNeverConflictsWithItself(t *testing.T) {
	r := newRig(t)
	for _, disk := range []string{"x", "y", "z"} {
		r.Expect(r.send(r.cached(), request{cordon(disk, 9), true})).To(Succeed())
	}
	in := r.view.Begin(t.Context())
	fleet := in.Fleet()
	r.Expect(in.Err()).To(Succeed())
	r.Expect(fleet[0].Ledger.Spec.Cordons).To(Equal([]string{"x", "y", "z"}))

	r.edit(func(l *berth.DiskLedger) { l.Spec.Cordons = nil })
	r.Expect(r.send(r.read(), request{cordon("live", 9), true})).To(Succeed(), "it was read ahead of the cache")
	r.Expect(r.conflicts).To(BeZero())
}

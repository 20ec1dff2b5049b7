package agent

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestTheManagersLease(t *testing.T) {
	const absent, unreachable = "absent", "unreachable"
	errs := map[string]error{
		absent: apierrors.NewNotFound(schema.GroupResource{}, managerLease), unreachable: errors.New("no route"),
	}
	for name, c := range map[string]struct {
		// reads are the lease's versions, 30 s apart.
		reads []string
		want  liveness
	}{
		"just started":                {[]string{"1"}, managerUnknown},
		"renewed":                     {[]string{"1", "2", "3"}, managerUp},
		"a change of leader":          {[]string{"1", "2", "2", "3"}, managerUp},
		"still for 30 s":              {[]string{"1", "2", "2"}, managerUp},
		"still for a minute":          {[]string{"1", "2", "2", "2"}, managerDown},
		"still from the start":        {[]string{"1", "1", "1"}, managerDown},
		"back":                        {[]string{"1", "1", "1", "2"}, managerUp},
		"no lease":                    {[]string{absent, absent, absent, absent}, managerUp},
		"the lease removed":           {[]string{"1", "1", "1", absent}, managerUp},
		"the API server was away":     {[]string{"1", "2", unreachable, unreachable, "2", "2"}, managerUp},
		"down before it went away":    {[]string{"1", "1", "1", unreachable, "1"}, managerDown},
		"down after it has come back": {[]string{"1", unreachable, "1", "1", "1"}, managerDown},
	} {
		var w leaseWatch
		for i, read := range c.reads {
			w.observe(read, errs[read], time.Unix(int64(1000+30*i), 0), time.Minute)
		}
		NewWithT(t).Expect(w.verdict()).To(Equal(c.want), name)
	}
}

func TestManagerDownOutlivesARestartOfTheAgent(t *testing.T) {
	l := &berth.DiskLedger{}
	for _, step := range []struct {
		manager liveness
		want    string
	}{
		{managerUnknown, berth.ReasonReady}, {managerDown, berth.ReasonManagerDown},
		{managerUnknown, berth.ReasonManagerDown}, {managerUp, berth.ReasonReady},
	} {
		setReady(l, &l.Status, step.manager)
		NewWithT(t).Expect(l.Status.Conditions).To(ConsistOf(HaveField("Reason", step.want)))
	}
}

func TestAStuckLoopFailsItsCheck(t *testing.T) {
	g, later := NewWithT(t), time.Now().Add(time.Hour)
	var h heartbeat
	g.Expect(h.check(later, time.Minute)).To(Succeed(), "before the node has a ledger")
	h.expect(true)
	g.Expect(h.check(later, 2*time.Hour)).To(Succeed())
	g.Expect(h.check(later, time.Minute)).To(MatchError(ContainSubstring("has not moved")))
	h.expect(false)
	g.Expect(h.check(later, time.Minute)).To(Succeed(), "once the ledger is gone")
}

func TestAHungDiskDoesNotStopTheHeartbeat(t *testing.T) {
	g, release, late := NewWithT(t), make(chan struct{}), make(chan int, 1)
	var h heartbeat
	guards := &guards{deadline: time.Millisecond, alive: h.beat}
	_, ok := guarded(guards, "disk", func(func()) int { <-release; return 7 }, func(n int) { late <- n })
	g.Expect(ok).To(BeFalse())
	g.Expect(h.last).NotTo(BeZero())
	close(release)
	g.Eventually(late, patience).Should(Receive(Equal(7)))
}

func TestAJobThatWaitsOnItsDiskDoesNotHoldUpTheEnd(t *testing.T) {
	j, release := newJobs(time.Second, func() {}), make(chan struct{})
	defer close(release)
	_, err := j.ensure(t.Context(), "erase", func(context.Context) error { <-release; return nil })
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	stopped, stop := context.WithCancel(t.Context())
	stop()
	ended := make(chan error, 1)
	go func() { ended <- j.Start(stopped) }()
	NewWithT(t).Eventually(ended, patience).Should(Receive(Succeed()))
}

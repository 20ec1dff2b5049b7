package task

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/plan"
)

func ticketOf(name string, priority int32, second int64) *ticket {
	return &ticket{key: client.ObjectKey{Name: name}, priority: priority, created: time.Unix(second, 0)}
}

func TestWhoIsAheadOfATask(t *testing.T) {
	mayFit, inFlight := []instance.Want{{Count: 1, MayFit: true}}, []instance.Want{{Count: 1}}
	for name, row := range map[string]struct {
		other             *ticket
		inFlight, waiting []instance.Want
		refused, ahead    bool
	}{
		"an older one that may fit":   {other: ticketOf("b", 0, 1), waiting: mayFit, ahead: true},
		"a younger one":               {other: ticketOf("b", 0, 9), waiting: mayFit},
		"a younger, more urgent one":  {other: ticketOf("b", 1, 9), waiting: mayFit, ahead: true},
		"a younger one with a pod":    {other: ticketOf("b", 0, 9), inFlight: inFlight, ahead: true},
		"an older one that fits not":  {other: ticketOf("b", 0, 1), waiting: inFlight},
		"an older one that yields":    {other: ticketOf("b", 0, 1), waiting: []instance.Want{{MayFit: true, Yields: true}}},
		"an older one that's refused": {other: ticketOf("b", 0, 1), inFlight: inFlight, waiting: mayFit, refused: true},
		"itself":                      {other: ticketOf("a", 0, 5), inFlight: inFlight},
	} {
		q := newQueue()
		row.other.inFlight, row.other.waiting = row.inFlight, row.waiting
		q.file(row.other, 0, false)
		if row.refused {
			q.yield(row.other.key)
		}
		if rivals, _ := q.rivalsOf(ticketOf("a", 0, 5)); (len(rivals) > 0) != row.ahead {
			t.Errorf("%s: the rivals are %v", name, rivals)
		}
	}
}

func TestOfTasksThatDecideAtOnceOneTakesTheRoom(t *testing.T) {
	q := newQueue()
	var all sync.WaitGroup
	for i := range 32 {
		all.Go(func() {
			own := ticketOf(fmt.Sprint(i), 0, 0)
			if rivals, takings := q.rivalsOf(own); len(rivals) == 0 {
				own.inFlight = []instance.Want{{Count: 1}}
				q.file(own, takings, false)
			}
			q.wake(nil, true)
		})
	}
	all.Wait()
	NewWithT(t).Expect(q.tickets).To(HaveLen(1))
}

func TestATaskThatIsSlowToDecideHoldsUpNoOther(t *testing.T) {
	q, deciding := newQueue(), make(chan string, 2)
	untilTheEnd := func(w *instance.World, _ time.Time) *instance.Plan {
		deciding <- w.Task.Name
		<-t.Context().Done()
		return &instance.Plan{}
	}
	for _, name := range []string{"slow", "next"} {
		o := &observation{key: client.ObjectKey{Name: name}}
		o.Task, o.Has = &berth.StatefulTask{}, plan.ReadFleet
		o.Task.Name = name
		go q.decide(o, untilTheEnd)
		NewWithT(t).Eventually(deciding, "20s").Should(Receive(Equal(name)))
	}
}

func TestACrowdIsWokenOnlyOnPurposeAndInOrder(t *testing.T) {
	g, q := NewWithT(t), newQueue()
	for i := range crowd + 1 {
		g.Expect(q.wake(nil, false)).To(HaveLen(i))
		waiting := ticketOf(fmt.Sprint(i), 0, int64(-i))
		waiting.waiting = []instance.Want{{Count: 1}}
		q.file(waiting, 0, false)
	}
	g.Expect(q.wake(nil, false)).To(BeEmpty())
	g.Expect(q.wake(nil, true)[0].Name).To(Equal(fmt.Sprint(crowd)))
}

func TestWhatIsRememberedOfATaskEndsWithItsSpec(t *testing.T) {
	g, m := NewWithT(t), &memory{}
	o := &observation{World: instance.World{Task: &berth.StatefulTask{}}}
	id, pod, hook := claims.Instance{Task: "db", Index: 2}, &corev1.Pod{}, &corev1.Pod{}
	pod.Name, pod.Labels = id.PodName(), id.Labels()
	hook.Name, hook.Labels = id.HookName(), id.Labels()
	running := &instance.Plan{}
	running.Status.Instances = []berth.InstanceStatus{{Index: 2, State: berth.InstanceRunning}}
	startThen := func(runsToCompletion bool) {
		o.memory.noteStart(plan.Create{Object: pod}, time.Now())
		o.memory.noteStart(plan.Create{Object: hook}, time.Now())
		o.memory.acted(running, &berth.Cause{}, runsToCompletion)
		m.recall(o)
	}
	m.recall(o)
	startThen(false)
	g.Expect(o.Starts).To(BeEmpty(), "a server that runs has got somewhere")
	startThen(true)
	g.Expect(o.Starts[2].Count).To(BeEquivalentTo(1))
	g.Expect(o.Refused).NotTo(BeNil())
	o.Task.Generation++
	m.recall(o)
	g.Expect(o.Starts).To(BeEmpty())
	g.Expect(o.Refused).To(BeNil())
}

func TestWhichErrorsAreRefusals(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	for want, errs := range map[string][]error{
		"": {nil, errors.New("connection refused"), apierrors.NewConflict(pods, "p", nil)},
		berth.ReasonNameConflict: {
			apierrors.NewAlreadyExists(pods, "p"),
			fmt.Errorf("%w: %w", errTwoBudgets, apierrors.NewInternalError(errors.New("two"))),
		},
		berth.ReasonCreateRefused: {
			apierrors.NewForbidden(pods, "p", errors.New("quota")), apierrors.NewInvalid(schema.GroupKind{}, "p", nil),
			apierrors.NewRequestEntityTooLargeError("large"), apierrors.NewUnauthorized("who"),
			apierrors.NewInternalError(errors.New("the webhook is down")), apierrors.NewBadRequest("denied"),
		},
	} {
		for _, err := range errs {
			if got := cmp.Or(refusalOf(err, "create pod p"), &berth.Cause{}).Reason; got != want {
				t.Errorf("%v is %q, not %q", err, got, want)
			}
		}
	}
}

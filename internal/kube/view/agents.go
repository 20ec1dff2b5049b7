package view

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
)

// agents tracks which agents are down. It goes by their pods, so that an agent at rest need write nothing.
type agents struct {
	// namespace is Berth's own. Pods elsewhere prove nothing, whatever their labels.
	namespace string
	// down is nil until the first check.
	down atomic.Pointer[absences]

	mu        sync.Mutex
	outages   diagnosis.Outages
	listeners []func(node string)
}

// absences holds the nodes whose agent is down, and for each whether it has no pod at all.
type absences map[string]bool

// mark says on a machine, which need have no ledger, what has become of its agent.
func (a absences) mark(m *cluster.Machine, name string) {
	if podless, down := a[name]; down && !cluster.NodeLost(m.Object) {
		unused := m.Inventory != nil && m.Ledger.Status.ObservedEpoch == "" && len(m.Ledger.Spec.Reservations) == 0
		m.NoAgent, m.AgentDown = podless && unused, !podless || !unused
	}
}

// WithAgents returns a view whose machines say whether their agent, in that namespace, is down.
func (v *View) WithAgents(namespace string) *View {
	with := New(v.Reader)
	with.agents = &agents{namespace: namespace}
	return with
}

// CheckAgents looks at the agents' pods again.
func (v *View) CheckAgents(ctx context.Context) error {
	a := v.agents
	if a == nil {
		return nil
	}
	a.mu.Lock()
	changed, err := v.refreshAgents(ctx)
	listeners := a.listeners
	a.mu.Unlock()
	// Outside the lock, since a listener may read the view.
	for node := range changed {
		for _, tell := range listeners {
			tell(node)
		}
	}
	return err
}

// AgentChecker calls CheckAgents at an interval. An agent goes down by time passing, which is no event.
func (v *View) AgentChecker(interval time.Duration) manager.RunnableFunc {
	return func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := v.CheckAgents(ctx); err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "Cannot check the agents")
			}
		}, interval)
		return nil
	}
}

// AgentChanges maps a node to requests whenever its agent goes down or comes back, which also closes
// or opens its disks to new volumes. The function gets a Node that has only its name.
func (v *View) AgentChanges(to handler.MapFunc) source.Source {
	return source.Func(func(ctx context.Context, q workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		if v.agents == nil {
			return nil
		}
		v.agents.mu.Lock()
		defer v.agents.mu.Unlock()
		v.agents.listeners = append(v.agents.listeners, func(node string) {
			for _, request := range to(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}) {
				q.Add(request)
			}
		})
		return nil
	})
}

// agentsDown names the nodes whose agent was down at the last check.
func (in *Reading) agentsDown() absences {
	a := in.view.agents
	if a == nil {
		return nil
	}
	if a.down.Load() == nil {
		in.Note(in.view.CheckAgents(in.ctx))
	}
	return ptr.Deref(a.down.Load(), nil)
}

func (v *View) refreshAgents(ctx context.Context) (changed sets.Set[string], err error) {
	a, in := v.agents, v.Begin(ctx)
	own := client.MatchingLabels{diagnosis.LabelName: diagnosis.Name}
	pods, nodes := All[corev1.Pod](in, client.InNamespace(a.namespace), own), All[corev1.Node](in)
	if err := in.Err(); err != nil {
		return nil, err
	}
	now := time.Now()
	a.outages = diagnosis.AgentOutages(a.outages, nodes, pods, now)
	down, podless := absences{}, diagnosis.Agentless(pods)
	for node := range a.outages {
		if a.outages.Down(node, now) {
			down[node] = podless(node)
		}
	}
	before := a.down.Swap(&down)
	if before == nil {
		return nil, nil
	}
	changed = sets.KeySet(down).SymmetricDifference(sets.KeySet(*before))
	for node, was := range *before {
		if down[node] != was {
			changed.Insert(node)
		}
	}
	return changed, nil
}

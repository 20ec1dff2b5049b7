package steering_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/steering"
	"berth.dev/berth/test/sample"
)

const grace = 5 * time.Second

// scene is a pod with claims x and y of 60Mi each. They fit together on node big, and only alone on node small.
type scene struct {
	t      *testing.T
	claim  *corev1.PersistentVolumeClaim
	demand *cluster.Demand
	fleet  []cluster.Machine
	memory steering.Memory
	now    time.Time
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, demand: sample.Demand(sample.Claim("x", 60), sample.Claim("y", 60)), now: time.Unix(1e9, 0)}
	s.claim, s.demand.Pod.CreationTimestamp = s.demand.Claims[0], metav1.NewTime(s.now)
	s.fleet = sample.Fleet(sample.Machine("big", 200), sample.Machine("small", 100))
	return s
}

func (s *scene) nominate(node string) {
	s.demand.Pod.Status.NominatedNodeName = node
	s.demand.Pod.ResourceVersion += "+"
}

// choose acts as the scheduler.
func (s *scene) choose(node string) {
	for _, c := range s.demand.Claims {
		c.Annotations[volume.AnnSelectedNode] = node
		c.ResourceVersion += "+"
	}
}

func (s *scene) decide() steering.Plan {
	w := &steering.World{Claim: s.claim, Demand: s.demand}
	for _, m := range s.fleet {
		if m.Node.Name == s.claim.Annotations[volume.AnnSelectedNode] {
			w.Chosen = m
		}
	}
	if w.NeedsFleet(s.now, grace) {
		w.Fleet = s.fleet
	}
	p := steering.Decide(w, s.memory, grace, s.now)
	s.memory = p.Memory
	return p
}

// after lets time pass, checks the next plan, and carries it out. A proposed node is written with a question mark.
func (s *scene) after(wait time.Duration, want string) {
	s.t.Helper()
	s.now = s.now.Add(wait)
	p := s.decide()
	var steps []string
	for _, n := range p.Notices {
		steps = append(steps, n.Reason)
	}
	for _, action := range p.Actions {
		switch a := action.(type) {
		case plan.PatchStatus:
			node := a.Changed.(*corev1.Pod).Status.NominatedNodeName
			steps = append(steps, "nominate="+node)
			s.nominate(node)
		case plan.Annotate:
			claim := a.Object.(*corev1.PersistentVolumeClaim)
			step := fmt.Sprintf("%s=%s", claim.Name, a.Values[volume.AnnSelectedNode])
			claim.Annotations = a.Values
			claim.ResourceVersion += "+"
			if a.Values[berth.AnnotationProposedNode] != "" {
				step += "?"
			}
			steps = append(steps, step)
		}
	}
	if got := strings.Join(steps, " "); got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
}

// bounce has the scheduler pass over two nominations, as it does while big lacks CPU.
func (s *scene) bounce() {
	s.t.Helper()
	for range 2 {
		s.choose("small")
		s.after(0, "nominate=big x= y=")
	}
	s.choose("small")
}

func TestDecide(t *testing.T) {
	for name, story := range map[string]func(*scene){
		"fits where it was sent": func(s *scene) {
			s.choose("big")
			s.after(0, "")
			s.after(time.Hour, "")
		},
		"is reserved already": func(s *scene) {
			s.fleet[1] = sample.Machine("small", 100, sample.Volume("x", 60))
			s.choose("small")
			s.after(0, "")
		},
		"was sent to a node with no ledger": func(s *scene) {
			s.choose("stranger")
			s.after(0, "nominate=big x= y=")
		},
		"is handed back by one claim only": func(s *scene) {
			s.claim = s.demand.Claims[1]
			s.choose("small")
			s.after(0, "")
		},
		"is handed back once while the cache lags": func(s *scene) {
			s.choose("small")
			s.decide()
			s.after(0, "")
		},
		"is nominated again, but not for ever": func(s *scene) {
			s.choose("small")
			s.after(0, "nominate=big x= y=")
			for _, want := range []string{"nominate=big", "nominate=big", ""} {
				s.nominate("")
				s.after(0, want)
			}
		},
		"fits nowhere, is told once, and waits longer each time": func(s *scene) {
			s.fleet = s.fleet[1:]
			s.choose("small")
			s.after(0, "NoMatchingDisk x= y=")
			for _, wait := range []time.Duration{grace, 2 * grace} {
				s.choose("small")
				s.after(0, "")
				s.after(wait-1, "")
				s.after(1, "x= y=")
			}
		},
		"was never sent, and fits nowhere": func(s *scene) {
			s.fleet = s.fleet[1:]
			s.after(0, "")
			s.after(2*grace, "NoMatchingDisk")
		},
		"names its own node": func(s *scene) {
			s.demand.Pod.Spec.NodeName = "big"
			s.after(2*grace, "UnsupportedClaim")
		},
		"has a choice on only one claim": func(s *scene) {
			s.claim.Annotations[volume.AnnSelectedNode] = "big"
			s.after(0, "")
			s.after(grace, "x=")
		},
		"has outlived its pod": func(s *scene) {
			s.choose("big")
			s.demand = nil
			s.after(0, "")
			s.after(grace, "x=")
		},
		"preempts, and gets its volumes only then": func(s *scene) {
			s.bounce()
			s.after(0, "nominate= x=big? y=big?")
			s.after(time.Second, "")
			if s.demand.Chosen("big") {
				s.t.Error("the ledger would admit a proposal")
			}
			s.nominate("big")
			s.after(0, "x=big y=big")
			s.after(time.Hour, "")
		},
		"does not take its own old nomination for consent": func(s *scene) {
			s.bounce()
			stale := s.demand.Pod.DeepCopy()
			s.after(0, "nominate= x=big? y=big?")
			s.demand.Pod = stale
			s.after(0, "")
		},
		"can preempt nobody, and the manager restarts": func(s *scene) {
			s.bounce()
			s.after(0, "nominate= x=big? y=big?")
			s.memory = steering.Memory{}
			s.after(0, "")
			s.after(20*time.Second, "nominate=big x= y=")
		},
		"may not preempt, and slows down": func(s *scene) {
			s.demand.Pod.Spec.PreemptionPolicy = ptr.To(corev1.PreemptNever)
			for range 4 {
				s.bounce()
			}
			s.after(0, "")
			s.after(grace, "nominate=big x= y=")
		},
	} {
		t.Run(name, func(t *testing.T) { story(newScene(t)) })
	}
}

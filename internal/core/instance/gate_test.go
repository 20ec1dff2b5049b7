package instance

import (
	"fmt"
	"go/ast"
	"go/parser"
	gotoken "go/token"
	"go/types"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
)

// reasons gives, for each reason, what proves it and the release that then follows under Delete.
var reasons = map[reason]struct {
	prove func(*scene, *cluster.Volume, *evidence)
	cause berth.ReleaseCause
}{
	neverStarted: {func(s *scene, v *cluster.Volume, _ *evidence) {
		v.Claim.Annotations[berth.AnnotationAbandonedBy] = "pod"
		s.report(v).Inspected, s.report(v).Empty = "pod", true
	}, berth.CauseStartTimeout},
	instanceFailed: {func(_ *scene, _ *cluster.Volume, e *evidence) {
		e.status.State = berth.InstanceFailed
	}, berth.CauseWhenFailed},
	instanceSucceeded: {func(_ *scene, _ *cluster.Volume, e *evidence) {
		e.status.State = berth.InstanceSucceeded
	}, berth.CauseWhenSucceeded},
	scaledDown: {func(s *scene, _ *cluster.Volume, _ *evidence) { s.replicas(0) }, berth.CauseWhenScaled},
	taskDeleted: {func(s *scene, _ *cluster.Volume, _ *evidence) {
		s.Task.DeletionTimestamp = deleted()
	}, berth.CauseWhenDeleted},
	replacementPlaced: {func(_ *scene, v *cluster.Volume, _ *evidence) {
		supersede(v, berth.CauseWhenReplaced)
	}, berth.CauseWhenReplaced},
	replacementAsked: {func(_ *scene, v *cluster.Volume, _ *evidence) { ask(v, "true") }, berth.CauseWhenReplaced},
	movedAlong: {func(_ *scene, v *cluster.Volume, _ *evidence) {
		ask(v, berth.ReplaceIfNeeded)
	}, berth.CauseClaimDeleted},
	dataLost: {func(s *scene, _ *cluster.Volume, e *evidence) {
		s.replaceAfterAnHour()
		s.loseFirstNode()
		e.loss, e.liveNodes = &diagnosis.Loss{OutOfSight: true}, true
		e.status.Loss = &berth.LossStatus{Since: ago(time.Hour)}
	}, berth.CauseWhenReplaced},
	displacedByRestore: {func(s *scene, _ *cluster.Volume, e *evidence) {
		s.bind(s.claim(0, 1, "data")).Claim.Annotations[berth.AnnotationRestoredFrom] = "v-1"
		e.displacedBy = s.world().Volumes[1]
	}, berth.CauseClaimDeleted},
}

// atTheGate brings a running instance's claim to the gate with every policy Delete.
func atTheGate(t *testing.T, g reason, changes ...func(*scene, *cluster.Volume, *evidence)) (Order, ruling) {
	s := newScene(t)
	s.erasing()
	_, v := s.run(0)
	e := evidence{task: s.Task, status: *s.status(0), now: now}
	for _, change := range changes {
		change(s, v, &e)
	}
	return gate(s.world().Volumes[0], g, e)
}

func TestTheGateGivesUpDataOnlyOnProof(t *testing.T) {
	for _, g := range slices.Sorted(maps.Keys(reasons)) {
		row := reasons[g]
		t.Run(fmt.Sprint(g, row.cause), func(t *testing.T) {
			expect := NewWithT(t).Expect
			order, answer := atTheGate(t, g, row.prove)
			expect(answer).To(Equal(giveUp))
			expect(order.cause).To(Equal(row.cause))
			_, answer = atTheGate(t, g)
			expect(answer).To(Equal(keep), "data was given up with no proof")
		})
	}
	_, answer := atTheGate(t, neverPlaced)
	NewWithT(t).Expect(answer).To(Equal(keep), "data was given up with no proof")
}

func TestTheGateErasesOnlyWhatTheTaskMade(t *testing.T) {
	for origin, change := range map[string]func(*corev1.PersistentVolumeClaim){
		"an earlier task's": func(c *corev1.PersistentVolumeClaim) { c.Labels[berth.LabelTaskUID] = "earlier" },
		"restored":          func(c *corev1.PersistentVolumeClaim) { c.Annotations[berth.AnnotationRestoredFrom] = "v-1" },
		"from a backup":     func(c *corev1.PersistentVolumeClaim) { c.Labels[berth.LabelBoundAs] = "original" },
		"bound by hand":     func(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeName = "by-hand" },
		"unlabelled and older than the task": func(c *corev1.PersistentVolumeClaim) {
			delete(c.Labels, berth.LabelTaskUID)
			c.CreationTimestamp = ago(48 * time.Hour)
		},
	} {
		for g, row := range reasons {
			order, _ := atTheGate(t, g, row.prove, func(_ *scene, v *cluster.Volume, _ *evidence) { change(v.Claim) })
			if order.cause != "" {
				t.Errorf("another's data was given up: a claim that is %s, for %s", origin, order.cause)
			}
		}
	}
}

func TestTheGateInDoubt(t *testing.T) {
	type change = func(*scene, *cluster.Volume, *evidence)
	unrecorded := func(s *scene, _ *cluster.Volume, _ *evidence) { s.ledgers["n1"].Spec.Reservations[0].PV = "" }
	for _, row := range []struct {
		name   string
		reason reason
		change change
		want   ruling
	}{
		{"a volume with files", neverStarted,
			func(s *scene, v *cluster.Volume, _ *evidence) { s.report(v).Empty = false }, keep},
		{"an older inspection", neverStarted, func(s *scene, v *cluster.Volume, _ *evidence) {
			s.report(v).Inspected = "earlier"
		}, keep},
		{"an unwitnessed end", instanceSucceeded, func(_ *scene, _ *cluster.Volume, e *evidence) {
			e.status.Unwitnessed = true
		}, keep},
		{"Retain", instanceFailed, func(s *scene, _ *cluster.Volume, _ *evidence) {
			s.spec.Retention.WhenFailed = berth.Retain
		}, keep},
		{"an instance that never ran", scaledDown,
			func(_ *scene, _ *cluster.Volume, e *evidence) { e.status.State = "" }, keep},
		{"an unreadable spec", taskDeleted, func(s *scene, _ *cluster.Volume, _ *evidence) { s.Task.Unreadable = "x" }, keep},
		{"a forged cause", replacementPlaced, func(_ *scene, v *cluster.Volume, _ *evidence) {
			supersede(v, berth.CauseWhenDeleted)
		}, keep},
		{"a loss from the cache", dataLost, func(_ *scene, _ *cluster.Volume, e *evidence) { e.liveNodes = false }, keep},
		{"data in plain sight", dataLost, func(_ *scene, _ *cluster.Volume, e *evidence) { e.loss.OutOfSight = false }, keep},
		{"a recent loss", dataLost, func(_ *scene, _ *cluster.Volume, e *evidence) {
			e.status.Loss.Since = ago(time.Minute)
		}, keep},
		{"a restore that was only copied", displacedByRestore, func(_ *scene, _ *cluster.Volume, e *evidence) {
			e.displacedBy.Claim.Labels[berth.LabelBoundAs] = "original"
		}, keep},
		{"a volume that the ledger does not know yet", instanceFailed, unrecorded, notYet},
		{"the same, long after the task was deleted", taskDeleted, func(s *scene, v *cluster.Volume, e *evidence) {
			unrecorded(s, v, e)
			e.now = now.Add(time.Minute)
		}, giveUp},
	} {
		if _, answer := atTheGate(t, row.reason, reasons[row.reason].prove, row.change); answer != row.want {
			t.Errorf("data was given up in doubt, or kept without it: %s is ruled %d, not %d", row.name, answer, row.want)
		}
	}
}

func TestOnlyTheGateMakesOrders(t *testing.T) {
	g := NewWithT(t)
	files, err := filepath.Glob("*.go")
	g.Expect(err).NotTo(HaveOccurred())
	orders := []string{"Order", "plan.GiveUpClaim", "plan.DeleteClaim"}
	makers := map[string]bool{}
	for _, name := range files {
		file, err := parser.ParseFile(gotoken.NewFileSet(), name, nil, 0)
		g.Expect(err).NotTo(HaveOccurred())
		for node := range ast.Preorder(file) {
			literal, is := node.(*ast.CompositeLit)
			if is && literal.Type != nil && slices.Contains(orders, types.ExprString(literal.Type)) {
				makers[name] = !strings.HasSuffix(name, "_test.go")
			}
		}
	}
	g.Expect(makers).To(Equal(map[string]bool{"gate.go": true}))
}

func TestWhatADeletedTaskTakesAlong(t *testing.T) {
	for _, row := range []struct {
		name   string
		change func(*scene)
		how    Deletion
		does   []string
		waits  bool
	}{
		{name: "its own claims", change: func(*scene) {}, does: does("delete db-0.data (WhenDeleted)")},
		{name: "nothing under Retain", change: func(s *scene) { s.spec.Retention.WhenDeleted = berth.Retain }},
		{name: "nothing inherited", change: inherited},
		{name: "nothing with its namespace", change: func(s *scene) { s.NamespaceEnding = true }},
		{name: "nothing with its CRD", change: func(*scene) {}, how: Deletion{CRDEnding: true}},
		{name: "nothing once orphaned", change: func(*scene) {}, how: Deletion{Orphaned: true}},
		{name: "nothing while orphaning", change: func(s *scene) {
			s.Task.Finalizers = append(s.Task.Finalizers, metav1.FinalizerOrphanDependents)
		}},
		{name: "not before its order can be recorded", change: func(s *scene) { s.made[0].PV = nil }, waits: true},
	} {
		t.Run(row.name, func(t *testing.T) {
			g, s := NewWithT(t), newScene(t)
			s.erasing()
			s.run(0)
			s.Task.DeletionTimestamp, s.Task.Finalizers = deleted(), []string{berth.FinalizerRetention}
			row.change(s)
			w := s.world()
			g.Expect(w.Ending() && w.Finalizing()).To(BeTrue())
			orders, done := WhenDeleted(w, row.how, now)
			g.Expect(words(orders)).To(Equal(row.does))
			g.Expect(done).To(Equal(!row.waits))
			g.Expect(Inherited(w) != nil).To(Equal(row.name == "nothing inherited"))
		})
	}
}

func TestAPodIsForcedOnlyOnALostNodeOfAnEndingNamespace(t *testing.T) {
	g, s := NewWithT(t), newScene(t)
	pod, _ := s.ran("deleted-exits-0")
	pod.DeletionGracePeriodSeconds = new(int64(30))
	s.loseFirstNode()
	g.Expect(words(Leftovers(s.world()))).To(Equal(does("release db-0")))
	s.NamespaceEnding = true
	g.Expect(words(Leftovers(s.world()))).To(Equal(does("release db-0", "force db-0")))
	pod.DeletionGracePeriodSeconds = new(int64(0))
	g.Expect(words(Leftovers(s.world()))).To(Equal(does("release db-0")))
	pod.Finalizers = nil
	g.Expect(words(Leftovers(s.world()))).To(Equal(does("force db-0")), "the first request was cut short")
}

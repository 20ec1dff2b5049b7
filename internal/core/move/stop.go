package move

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// writers are the pods that have, or may be getting, the volumes mounted.
func (s *stepper) writers() []*corev1.Pod {
	return slices.DeleteFunc(s.users(s.refs()...), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

func writersAmong(pods []*corev1.Pod) (writers []berth.MovePod) {
	for _, pod := range pods {
		if pod.Spec.NodeName != "" {
			grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
			writers = append(writers, berth.MovePod{Name: pod.Name, UID: pod.UID, GraceSeconds: grace})
		}
	}
	slices.SortFunc(writers, func(a, b berth.MovePod) int { return cmp.Compare(a.Name, b.Name) })
	return writers
}

func (s *stepper) pod(p berth.MovePod) *corev1.Pod {
	if i := slices.IndexFunc(s.Pods, func(pod *corev1.Pod) bool { return pod.UID == p.UID }); i >= 0 {
		return s.Pods[i]
	}
	return nil
}

// Kubelets notice a deletion within killMargin. A grace period beyond maxGrace is left to the agent's own checks.
const (
	killMargin = 2 * time.Second
	maxGrace   = 600
)

// mayRunUntil is until when a pod that has gone may still run. One that was deleted by force is gone at
// once, and its kubelet then gives it its grace period.
func (s *stepper) mayRunUntil(pods []berth.MovePod) *metav1.Time {
	until := s.order().NotBefore
	for _, p := range pods {
		end := s.Now.Add(time.Duration(min(p.GraceSeconds, maxGrace))*time.Second + killMargin).Truncate(time.Second)
		if s.pod(p) == nil && (until == nil || end.After(until.Time)) {
			until = &metav1.Time{Time: end}
		}
	}
	return until
}

// followPods records the pods that may be writing. It reports whether no other pod can be.
func (s *stepper) followPods() (settled bool) {
	if order := s.order(); !slices.Equal(order.Pods, writersAmong(s.writers())) && s.lacks(ReadPods) {
		return false
	}
	return s.recordPods(writersAmong(s.writers()))
}

func (s *stepper) recordPods(pods []berth.MovePod) (settled bool) {
	until := s.mayRunUntil(s.order().Pods)
	if !slices.Equal(s.order().Pods, pods) || !equality.Semantic.DeepEqual(until, s.order().NotBefore) {
		s.changeSources(func(_ *pair, m *berth.Move) { m.Pods, m.NotBefore = pods, until })
	}
	return until == nil || s.step.Alarm.Due(until.Time)
}

// closing stops the pods once no other can start.
func (s *stepper) closing() {
	s.say(berth.ReasonInProgress, "closing the source%s", s.heldUpBy())
	if s.any(func(p *pair) bool { return s.copyAt(p, p.From).Token != s.order().Token }) || s.lacks(ReadPods) {
		return
	}
	writers := s.writers()
	if len(s.awaited()) > 0 {
		s.copyOn()
		return
	}
	running := slices.DeleteFunc(slices.Clone(writers), stopping)
	for _, pod := range running {
		if err := claims.Remade(pod); err != nil {
			s.undo(err.Error())
			return
		}
	}
	for _, pod := range running {
		s.do(plan.HoldPod{Pod: pod, Operation: s.UID})
	}
	s.recordPods(writersAmong(writers))
	s.changeSources(func(_ *pair, m *berth.Move) { m.Phase = berth.MoveStopping })
	s.evict(running)
}

// copyOn opens the source again, and keeps the copy up to date until the pods can be stopped.
func (s *stepper) copyOn() {
	s.changeSources(func(_ *pair, m *berth.Move) { m.Phase, m.Token = berth.MoveCopying, "" })
}

func (s *stepper) evict(pods []*corev1.Pod) {
	for _, pod := range pods {
		s.do(plan.EvictPod{Pod: pod, Why: "its volume is being moved"})
	}
	if status := s.progress(); len(pods) > 0 && status.StopTime == nil {
		status.StopTime, status.StoppedPods = &metav1.MicroTime{Time: s.Now}, countReady(pods)
	}
	s.say(berth.ReasonInProgress, "waiting for the pods to stop")
}

// stopping waits for the kubelet's word that each pod has ended.
func (s *stepper) stopping() {
	if s.lacks(ReadPods) {
		return
	}
	if len(s.awaited()) > 0 {
		s.copyOn()
		return
	}
	present := slices.DeleteFunc(slices.Clone(s.order().Pods), func(p berth.MovePod) bool { return s.pod(p) == nil })
	var running []*corev1.Pod
	for _, p := range present {
		if pod := s.pod(p); !claims.Ended(pod) {
			running = append(running, pod)
		}
	}
	if s.step.ToEvict = slices.DeleteFunc(slices.Clone(running), stopping); len(s.step.ToEvict) > 0 {
		s.evictAgain(len(s.step.ToEvict) == len(s.order().Pods))
		return
	}
	settled := s.recordPods(present)
	s.say(berth.ReasonInProgress, "waiting for the pods to stop")
	// The control plane marks the pods of a lost node as ended, whether or not they have.
	if len(running) == 0 && settled && !cluster.NodeLost(s.machine(s.pairs[0].From.Node).Object) {
		s.changeSources(func(_ *pair, m *berth.Move) { m.Phase = berth.MoveLastPass })
		s.say(berth.ReasonInProgress, "copying what is left")
	}
}

// evictAgain follows an eviction that failed. If no pod has been stopped, the source opens and the copy goes on.
func (s *stepper) evictAgain(noneStopped bool) {
	switch {
	case s.lacks(ReadEvictions):
	case s.Denied == "":
		s.evict(s.step.ToEvict)
	case noneStopped:
		s.copyOn()
	default:
		s.undo("its pods cannot all be stopped at once: " + s.Denied)
	}
}

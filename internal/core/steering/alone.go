package steering

import (
	"cmp"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/placement"
)

// bindNow chooses the node of a claim whose class does not wait for the scheduler.
func (p *Plan) bindNow(w *World, grace time.Duration) {
	switch chosen := claims.Alone(w.Claim); {
	case claims.Populated(w.Claim):
		// Its populator makes a claim of its own, and that one is placed.
		return
	case chosen && w.admissible(w.Alone):
		return
	case w.Demand == nil && claims.MayBeRefilled(w.Claim):
		// Only its pod shows whether its old source is to be ignored.
		return
	case w.Demand == nil && !p.Alarm.Due(p.Memory.since.Add(grace/5)):
		// A workload makes its pod a moment after its claims, and the pod says where they are of use.
		return
	case w.Demand != nil && w.Demand.Partial && !p.Alarm.Due(p.Memory.since.Add(grace)):
		// The pod's other claims may be on their way, and need room on the same node.
		return
	}
	fit, refusal := w.fitAlone()
	if refusal != nil {
		p.tell(diagnosis.Advise(refusal))
		p.WakeIn(grace)
		return
	}
	p.selectAlone(w.Claim, w.preferred(fit))
}

// selectAlone chooses a claim's node, and leaves the scheduler no say.
func (p *Plan) selectAlone(c *corev1.PersistentVolumeClaim, node string) {
	choice := selection(c, node)
	choice.Values[berth.AnnotationAlone] = string(c.UID)
	p.Do(choice)
	p.Memory.changed = c.ResourceVersion
}

// fitAlone looks first for room for all of the pod's volumes, beside those that have a node already.
func (w *World) fitAlone() ([]*placement.Node, *berth.Cause) {
	if w.Alone.Refusal != nil {
		return nil, w.Alone.Refusal
	}
	if d := w.Demand; d != nil && d.Moving != "" && d.Refusal != nil {
		// The claim would join the source of a move, and its pod could then run on neither node.
		return nil, d.Refusal
	}
	home := w.home()
	if d := w.Demand; d != nil && d.Refusal == nil {
		// With no home, each claim by itself could end on another node, where the pod could never run.
		fit, refusal := w.fit(d, home)
		if refusal == nil || home == "" {
			return fit, refusal
		}
	}
	fit, refusal := w.fit(w.Alone, home)
	if refusal == nil || w.Demand != nil {
		return fit, refusal
	}
	// Nodes that are set aside for storage have a taint, which the pod to come may well tolerate.
	return cluster.Fit(cluster.Candidates(w.Fleet, w.Alone.Filter().Tolerant(), home), w.Alone.Volumes)
}

// home is the one node where the claim is of use, or "" if it may go anywhere.
func (w *World) home() string {
	// A copy of a claim has Berth's own earlier choice, with the mark of another UID.
	if node := claims.SelectedNode(w.Claim); node != "" && w.Claim.Annotations[berth.AnnotationAlone] == "" {
		return node
	}
	if w.Demand == nil {
		return ""
	}
	if w.Demand.Node != "" || w.Demand.Pod.Spec.NodeName != "" {
		return cmp.Or(w.Demand.Node, w.Demand.Pod.Spec.NodeName)
	}
	for _, m := range w.Fleet {
		reserved := func(c *corev1.PersistentVolumeClaim) bool { return m.ForClaim(c.UID) != nil }
		if slices.ContainsFunc(w.Demand.Claims, reserved) {
			return m.Node.Name
		}
	}
	// A claim that is being sent elsewhere follows no other, which may have been sent to the same full node.
	if i := slices.IndexFunc(w.Demand.Claims, claims.Alone); i >= 0 && !claims.Alone(w.Claim) {
		return claims.SelectedNode(w.Demand.Claims[i])
	}
	return ""
}

// preferred is a clone's source, or else spreads claims. Those of one pod come to the same answer.
func (w *World) preferred(fit []*placement.Node) string {
	source := w.Alone.Sources[w.Claim.Name].Place.Node
	if slices.ContainsFunc(fit, func(n *placement.Node) bool { return n.Name == source }) {
		return source
	}
	key := w.Claim.UID
	if w.Demand != nil {
		key = w.Demand.Pod.UID
	}
	return fit[crc32.ChecksumIEEE([]byte(key))%uint32(len(fit))].Name
}

// withoutPod handles a claim that has a selected node and no pod.
func (p *Plan) withoutPod(w *World, grace time.Duration) {
	switch node := claims.SelectedNode(w.Claim); {
	case claims.Alone(w.Claim):
		// The node was asked for, so the claim waits for room there.
		refusal := w.Alone.Refusal
		if refusal == nil && !w.admissible(w.Alone) {
			_, refusal = cluster.Fit(cluster.Candidates(w.Fleet, w.Alone.Filter().Tolerant(), node), w.Alone.Volumes)
		}
		p.tell(diagnosis.Advise(refusal))
	case !p.Alarm.Due(p.Memory.since.Add(grace)):
		// Its pod may not have reached the cache yet.
	case w.ChosenByTool && !claims.MayBeRefilled(w.Claim):
		p.selectAlone(w.Claim, node)
	case !claims.Populated(w.Claim):
		// Left on the claim, the annotation would pin whichever pod comes next. A populator copies it only once.
		p.handBack(w, []*corev1.PersistentVolumeClaim{w.Claim})
	}
}

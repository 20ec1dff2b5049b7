package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/pools"
)

// PoolWorld is what a pool's status rests on.
type PoolWorld struct {
	Pool  cluster.Pool
	Fleet []cluster.Machine
	Nodes []*corev1.Node
	// Refusals are the API server's, of writes made for this pool.
	Refusals []string
	// LedgerRefusals are its refusals of ledgers, by node. One counts while it keeps the pool's rules from there.
	LedgerRefusals map[string]string
}

// poolSummary is a status being added up.
type poolSummary struct {
	berth.DiskPoolStatus
	pool      cluster.Pool
	sightings Sightings

	refusals, troubles, staticVolumes []string
	// pending are the ready nodes whose agent has not reported on the present rules.
	pending    []string
	agentsDown []string
	// agentsBehind are the ready nodes whose agent awaits its upgrade.
	agentsBehind []string
	// agentless are the nodes that the pool selects and the agents' DaemonSet does not.
	agentless []string
}

// PoolStatus returns a pool's status.
func PoolStatus(w *PoolWorld) berth.DiskPoolStatus {
	s := poolSummary{pool: w.Pool, sightings: Sight(w.Fleet), refusals: slices.Clone(w.Refusals)}
	s.ObservedGeneration, s.Conditions = w.Pool.Generation, slices.Clone(w.Pool.Status.Conditions)
	for _, rule := range w.Pool.Spec.Disks {
		s.Rules = append(s.Rules, berth.RuleStatus{Name: rule.Name})
	}
	for _, m := range w.Fleet {
		s.add(m)
	}
	s.findPending(w)
	s.Display = berth.PoolDisplay{
		Capacity:    bytesize.Down(s.CapacityBytes),
		Reserved:    bytesize.Down(s.ReservedBytes),
		LargestFree: bytesize.Down(s.LargestFreeBytes),
	}
	meta.SetStatusCondition(&s.Conditions, s.ready(w.Fleet))
	return s.DiskPoolStatus
}

func (s *poolSummary) findPending(w *PoolWorld) {
	ruled, reported := map[string]bool{}, map[string]bool{}
	for _, m := range w.Fleet {
		ruled[m.Node.Name] = slices.ContainsFunc(m.Ledger.Spec.Rules, func(r berth.LedgerRule) bool {
			return r.Pool == s.pool.Name && r.PoolGeneration == s.pool.Generation
		})
		reported[m.Node.Name] = ruled[m.Node.Name] && (m.Ledger.Scanned() || m.NoAgent)
		if ruled[m.Node.Name] && m.NoAgent {
			s.agentless = append(s.agentless, m.Node.Name)
		}
	}
	for _, node := range w.Nodes {
		if reported[node.Name] || cluster.NodeLost(node) || len(pools.Rules(s.pool.DiskPool, node.Labels)) == 0 {
			continue
		}
		s.pending = append(s.pending, node.Name)
		if refusal := w.LedgerRefusals[node.Name]; refusal != "" && !ruled[node.Name] {
			s.refusals = append(s.refusals, refusal)
		}
	}
	slices.Sort(s.pending)
	slices.Sort(s.refusals)
}

// rule returns a status that goes nowhere for a rule that the pool no longer has.
func (s *poolSummary) rule(name string) *berth.RuleStatus {
	if i := slices.IndexFunc(s.Rules, func(r berth.RuleStatus) bool { return r.Name == name }); i >= 0 {
		return &s.Rules[i]
	}
	return &berth.RuleStatus{}
}

func (s *poolSummary) add(m cluster.Machine) {
	offered := make([]int64, len(m.Node.Filesystems))
	before := s.Disks
	for i, d := range m.Ledger.Status.Disks {
		if d.Pool == s.pool.Name {
			s.addDisk(m, i)
			offered[m.Node.Disks[i].Filesystem] += d.CapacityBytes
		}
	}
	for i, bytes := range offered {
		s.CapacityBytes += min(bytes, m.Node.Filesystems[i].Capacity)
	}
	hasDisks := s.Disks > before
	if hasDisks {
		s.Nodes++
	}
	hasRules := slices.ContainsFunc(m.Ledger.Spec.Rules, func(r berth.LedgerRule) bool { return r.Pool == s.pool.Name })
	if m.AgentDown && (hasDisks || hasRules) {
		s.agentsDown = append(s.agentsDown, m.Node.Name)
	}
	if hasDisks && reporting(m) && m.AgentBehind() {
		s.agentsBehind = append(s.agentsBehind, m.Node.Name)
	}
	if reporting(m) {
		s.LargestFreeBytes = max(s.LargestFreeBytes, m.Node.Largest(s.pool.Name).Firm)
	}
	for _, refusal := range m.Ledger.Status.Refusals {
		if refusal.Pool == s.pool.Name {
			s.addPathRefusal(m.Node.Name, refusal)
		}
	}
}

func (s *poolSummary) addDisk(m cluster.Machine, i int) {
	d, h := &m.Ledger.Status.Disks[i], m.Holdings[i]
	s.Disks++
	s.rule(d.Rule).Matched++
	s.ReservedBytes += h.Firm + h.Revocable
	s.TrashBytes += h.Trash
	s.OrphanBytes += h.Orphans
	s.SnapshotBytes += h.Snapshots
	trouble := cmp.Or(s.sightings.Copied(m.Node.Name, d), m.Trouble(i))
	if r := m.Reservation(d.FilledBy); r != nil && d.State == berth.DiskFull {
		// The disk's own message reaches other namespaces' tasks, and so names no claim.
		trouble += ". That volume is of " + notice.Whose(r)
	}
	if cluster.NodeLost(m.Object) {
		trouble = "is on a node that is not ready, or gone"
	}
	if trouble != "" {
		s.Unhealthy++
		s.troubles = append(s.troubles, fmt.Sprintf("%s on %s %s", d.Path, m.Node.Name, trouble))
	}
	for _, v := range m.Ledger.Spec.StaticVolumes {
		if v.Disk == d.ID {
			text := fmt.Sprintf("%s (%s of %s on %s)", v.Name, bytesize.Down(v.Bytes), d.Path, m.Node.Name)
			s.staticVolumes = append(s.staticVolumes, text)
		}
	}
}

func (s *poolSummary) addPathRefusal(node string, refusal berth.PathRefusal) {
	rule := s.rule(refusal.Rule)
	rule.Refused++
	if len(rule.Refusals) < Examples {
		text := fmt.Sprintf("%s on %s %s", refusal.Path, node, refusal.Message)
		rule.Refusals = append(rule.Refusals, notice.Clip(text, 512))
	}
}

func (s *poolSummary) ready(fleet []cluster.Machine) metav1.Condition {
	cause := s.verdict(fleet)
	if len(s.staticVolumes) > 0 {
		cause.Message = strings.TrimSuffix(cause.Message, ".") +
			". PersistentVolumes that Berth did not make take room: " + FirstFew(s.staticVolumes)
	}
	if len(s.agentless) > 0 {
		cause.Message = strings.TrimSuffix(cause.Message, ".") + ". No agent runs on " + FirstFew(s.agentless) +
			", so no disk there is known; see the chart's agent.nodeSelector and tolerations"
	}
	ready := metav1.Condition{
		Type: berth.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: s.pool.Generation,
		Reason: cause.Reason, Message: notice.Clip(cause.Message, 2048),
	}
	if cause.Reason == berth.ReasonReady {
		ready.Status = metav1.ConditionTrue
	}
	return ready
}

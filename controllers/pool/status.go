package pool

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/pools"
)

// examples bounds each list in a status.
const examples = 3

// summary is a status being added up.
type summary struct {
	berth.DiskPoolStatus
	pool     cluster.Pool
	troubles []string
	// pending are the ready nodes whose agent has not reported on the present rules.
	pending []string
}

func summarize(pool cluster.Pool, fleet []cluster.Machine, nodes []corev1.Node) berth.DiskPoolStatus {
	s := summary{pool: pool}
	s.ObservedGeneration, s.Conditions = pool.Generation, slices.Clone(pool.Status.Conditions)
	for _, rule := range pool.Spec.Disks {
		s.Rules = append(s.Rules, berth.RuleStatus{Name: rule.Name})
	}
	reported := map[string]bool{}
	for _, m := range fleet {
		s.add(m)
		reported[m.Node.Name] = m.Ledger.Scanned() && slices.ContainsFunc(m.Ledger.Spec.Rules, func(r berth.LedgerRule) bool {
			return r.Pool == pool.Name && r.PoolGeneration == pool.Generation
		})
	}
	for _, node := range cluster.Pointers(nodes) {
		if !reported[node.Name] && !eligible.Lost(node) && len(pools.Rules(pool.DiskPool, node.Labels)) > 0 {
			s.pending = append(s.pending, node.Name)
		}
	}
	slices.Sort(s.pending)
	s.Display = berth.PoolDisplay{Capacity: bytesize.Down(s.CapacityBytes), Reserved: bytesize.Down(s.ReservedBytes), LargestFree: bytesize.Down(s.LargestFreeBytes)}
	ready := metav1.Condition{Type: berth.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: pool.Generation}
	if ready.Reason, ready.Message = s.verdict(fleet); ready.Reason == berth.ReasonReady {
		ready.Status = metav1.ConditionTrue
	}
	ready.Message = notice.Clip(ready.Message, 2048)
	meta.SetStatusCondition(&s.Conditions, ready)
	return s.DiskPoolStatus
}

func (s *summary) rule(name string) *berth.RuleStatus {
	if i := slices.IndexFunc(s.Rules, func(r berth.RuleStatus) bool { return r.Name == name }); i >= 0 {
		return &s.Rules[i]
	}
	return &berth.RuleStatus{}
}

func (s *summary) add(m cluster.Machine) {
	offered := make([]int64, len(m.Node.Filesystems))
	before := s.Disks
	for i, d := range m.Ledger.Status.Disks {
		if d.Pool != s.pool.Name {
			continue
		}
		s.Disks++
		s.rule(d.Rule).Matched++
		offered[m.Node.Disks[i].Filesystem] += d.CapacityBytes
		h := m.Holdings[i]
		s.ReservedBytes, s.TrashBytes, s.OrphanBytes = s.ReservedBytes+h.Firm+h.Revocable, s.TrashBytes+h.Trash, s.OrphanBytes+h.Orphans
		trouble := m.Trouble(i)
		if eligible.Lost(m.Object) {
			trouble = "is on a node that is not ready, or gone"
		}
		if trouble != "" {
			s.Unhealthy++
			s.troubles = append(s.troubles, fmt.Sprintf("%s on %s %s", d.Path, m.Node.Name, trouble))
		}
	}
	for i, bytes := range offered {
		s.CapacityBytes += min(bytes, m.Node.Filesystems[i].Capacity)
	}
	if s.Disks > before {
		s.Nodes++
	}
	if !eligible.Lost(m.Object) {
		s.LargestFreeBytes = max(s.LargestFreeBytes, m.Node.Largest(s.pool.Name).Firm)
	}
	for _, refusal := range m.Ledger.Status.Refusals {
		if rule := s.rule(refusal.Rule); refusal.Pool == s.pool.Name {
			if rule.Refused++; len(rule.Refusals) < examples {
				rule.Refusals = append(rule.Refusals, notice.Clip(fmt.Sprintf("%s on %s %s", refusal.Path, m.Node.Name, refusal.Message), 512))
			}
		}
	}
}

func (s *summary) verdict(fleet []cluster.Machine) (reason, message string) {
	idle := slices.IndexFunc(s.Rules, func(r berth.RuleStatus) bool { return r.Matched == 0 })
	switch err := pools.Validate(s.pool.DiskPool); {
	case s.pool.DeletionTimestamp != nil:
		return berth.ReasonVolumesRemain, "the pool is deleted once its volumes are gone; delete their claims and purge the trash: " + some(holders(s.pool.Name, fleet))
	case s.pool.Class != nil && !cluster.Ours(s.pool.Class):
		return berth.ReasonStorageClassConflict, fmt.Sprintf("StorageClass %q belongs to %s and is left alone; give the pool another name", s.pool.Name, s.pool.Class.Provisioner)
	case err != nil:
		return berth.ReasonInvalidSpec, err.Error() + ". Until it is corrected, the rules that were last valid apply."
	case s.pool.Class == nil:
		return berth.ReasonDiscovering, "the StorageClass is being made"
	case len(s.pending) > 0:
		return berth.ReasonDiscovering, "waiting for the agent to report on " + some(s.pending) + "; if this lasts, check its pod there"
	case len(s.troubles) > 0:
		return berth.ReasonDisksUnhealthy, some(s.troubles)
	case idle < 0:
		return berth.ReasonReady, fmt.Sprintf("%d disks on %d nodes", s.Disks, s.Nodes)
	}
	rule := s.Rules[idle]
	message = fmt.Sprintf("rule %q matches no disk; check its path and node selectors", rule.Name)
	if rule.Refused > 0 {
		message = fmt.Sprintf("rule %q gives no disk: %s", rule.Name, rule.Refusals[0])
	}
	if s.Disks == 0 {
		return berth.ReasonNoDisks, message
	}
	return berth.ReasonRuleMatchesNothing, message + ". The other rules' disks are on offer."
}

// holders names the volumes that keep a pool from being deleted.
func holders(pool string, fleet []cluster.Machine) (names []string) {
	for _, m := range fleet {
		for _, r := range m.Ledger.Spec.Reservations {
			if r.Pool == pool {
				names = append(names, fmt.Sprintf("%s (%s, %s on %s)", r.Claim, r.ID, r.State, m.Node.Name))
			}
		}
	}
	return names
}

func some(items []string) string {
	if len(items) <= examples {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:examples], "; "), len(items)-examples)
}

package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/pools"
)

// applyRules starts a new epoch whenever the node's rules change.
func (p *planner) applyRules() {
	l := p.Ledger
	rules := p.rules(p.spec.Rules)
	if !l.Authentic() || !equality.Semantic.DeepEqual(rules, p.spec.Rules) {
		p.spec.Rules, p.spec.Epoch = rules, nextEpoch(l)
	}
	if p.Node != nil {
		p.spec.Hostname = cmp.Or(p.Node.Labels[corev1.LabelHostname], p.Node.Name)
	}
}

// nextEpoch is one that the agent has not echoed, so the ledger admits nothing until it has looked at its disks again.
func nextEpoch(l *berth.DiskLedger) string { return fmt.Sprintf("%s.%d", l.UID, l.Generation) }

// rules lists those that apply on the node, oldest pool first.
func (w *World) rules(present []berth.LedgerRule) []berth.LedgerRule {
	if w.Node == nil {
		return present
	}
	byAge := slices.SortedFunc(maps.Values(w.Pools), func(a, b cluster.Pool) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var rules []berth.LedgerRule
	for _, pool := range byAge {
		had := slices.DeleteFunc(slices.Clone(present), func(r berth.LedgerRule) bool { return r.Pool != pool.Name })
		switch wanted := pools.Rules(pool.DiskPool, w.Node.Labels); {
		case pool.NameTaken(), len(had)+len(wanted) == 0:
		case pools.Validate(pool.DiskPool) == nil:
			rules = append(rules, wanted...)
		default:
			// Skipping only the bad rule could hand its disks to a later one.
			rules = append(rules, had...)
		}
	}
	return rules
}

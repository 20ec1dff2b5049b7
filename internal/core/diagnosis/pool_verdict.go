package diagnosis

import (
	"fmt"
	"slices"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/pools"
)

// verdict gives the first cause that holds.
func (s *poolSummary) verdict(fleet []cluster.Machine) *berth.Cause {
	pool := s.pool
	switch invalid := pools.Validate(pool.DiskPool); {
	case len(s.refusals) > 0:
		return berth.Because(berth.ReasonCreateRefused, "the API server refused %s", FirstFew(s.refusals))
	case pool.DeletionTimestamp != nil:
		const message = "the pool is deleted once its volumes are gone; delete their claims and purge the trash: %s"
		return berth.Because(berth.ReasonVolumesRemain, message, FirstFew(PoolVolumes(pool.Name, fleet)))
	case pool.Class != nil && !cluster.Ours(pool.Class):
		const message = "StorageClass %q belongs to %s and is left alone; give the pool another name"
		return berth.Because(berth.ReasonStorageClassConflict, message, pool.Name, pool.Class.Provisioner)
	case pool.NameTaken():
		const message = "StorageClass %q draws on pool %q and is left alone; give this pool another name"
		return berth.Because(berth.ReasonStorageClassConflict, message, pool.Name, cluster.PoolOfClass(pool.Class))
	case invalid != nil:
		const message = "%v. Until it is corrected, the rules that were last valid apply."
		return berth.Because(berth.ReasonInvalidSpec, message, invalid)
	case pool.Class == nil:
		return berth.Because(berth.ReasonDiscovering, "the StorageClass is being made")
	case len(s.agentsDown) > 0:
		cause := AgentsDown(s.agentsDown...)
		if len(s.pending) > 0 {
			// Tasks go by this reason to know that more disks may turn up.
			cause.Reason = berth.ReasonDiscovering
		}
		return cause
	case len(s.pending) > 0:
		const message = "waiting for the agent to report on %s; if this lasts, check its pod there"
		return berth.Because(berth.ReasonDiscovering, message, FirstFew(s.pending))
	case len(s.agentsBehind) > 0:
		const message = "the agent on %s %s. Pods keep running. %s"
		return berth.Because(berth.ReasonAgentBehind, message, FirstFew(s.agentsBehind), inventory.Behind, awaitAgents)
	case len(s.troubles) > 0:
		return berth.Because(berth.ReasonDisksUnhealthy, "%s", FirstFew(s.troubles))
	default:
		return s.verdictOnRules()
	}
}

func (s *poolSummary) verdictOnRules() *berth.Cause {
	idle := slices.IndexFunc(s.Rules, func(r berth.RuleStatus) bool { return r.Matched == 0 })
	if idle < 0 {
		return berth.Because(berth.ReasonReady, "%d disks on %d nodes", s.Disks, s.Nodes)
	}
	rule := s.Rules[idle]
	message := fmt.Sprintf("rule %q matches no disk; check its path and node selectors", rule.Name)
	if rule.Refused > 0 {
		message = fmt.Sprintf("rule %q gives no disk: %s", rule.Name, rule.Refusals[0])
	}
	if s.Disks == 0 {
		return berth.Because(berth.ReasonNoDisks, "%s", message)
	}
	return berth.Because(berth.ReasonRuleMatchesNothing, "%s. The other rules' disks are on offer.", message)
}

// PoolVolumes names the volumes that keep a pool from being deleted.
func PoolVolumes(pool string, fleet []cluster.Machine) (names []string) {
	for _, m := range fleet {
		for _, r := range m.Ledger.Spec.Reservations {
			if r.Pool == pool {
				names = append(names, fmt.Sprintf("%s (%s, %s on %s)", r.Holder(), r.ID, r.State, m.Node.Name))
			}
		}
	}
	return names
}

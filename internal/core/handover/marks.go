package handover

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/core/volumes"
)

// mark prepares the claims and PersistentVolumes for a swap. It reports whether they were ready.
func (s *stepper) mark() (ready bool) {
	before := len(s.Actions)
	for _, p := range s.pairs {
		if p.claim != nil && p.claim.Labels[berth.LabelMoving] != string(s.UID) {
			s.Do(plan.LabelClaim{Claim: p.claim, Operation: s.UID})
		}
		if !p.marked() {
			s.Do(plan.MarkPV{PV: p.pv, Mark: volumes.LeavingMark(p.Passage)})
		}
	}
	return len(s.Actions) == before
}

func (p *pair) marked() bool {
	passage, marked := volumes.Leaving(p.pv)
	return marked && passage == p.Passage
}

// tidy takes the operation's marks off all that has them.
func (s *stepper) tidy() {
	for _, pv := range s.PVs {
		if passage, marked := volumes.Leaving(pv); marked && passage.Operation == s.UID {
			s.Do(plan.MarkPV{PV: pv})
		}
	}
	for _, claim := range s.Claims {
		if claim.Labels[berth.LabelMoving] == string(s.UID) {
			s.Do(plan.LabelClaim{Claim: claim})
		}
	}
	for _, pod := range s.Pods {
		if pod.Annotations[berth.AnnotationStoppedBy] == string(s.UID) {
			s.Do(plan.HoldPod{Pod: pod})
		}
	}
}

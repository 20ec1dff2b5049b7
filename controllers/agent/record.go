package agent

import (
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/disk"
)

func recordOf(r berth.Reservation) disk.Record {
	c := r.Claim
	return disk.Record{Pool: r.Pool, Bytes: r.Bytes, Namespace: c.Namespace, Claim: c.Name, ClaimUID: string(c.UID),
		Task: c.Task, Index: c.Index, Incarnation: c.Incarnation, Volume: c.Volume}
}

func claimOf(r disk.Record) *berth.ClaimRef {
	if r.Claim == "" {
		return nil
	}
	return &berth.ClaimRef{Namespace: r.Namespace, Name: r.Claim, UID: types.UID(r.ClaimUID),
		Task: r.Task, Index: r.Index, Incarnation: r.Incarnation, Volume: r.Volume}
}

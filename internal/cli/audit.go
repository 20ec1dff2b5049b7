package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-helpers/storage/volume"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/volumes"
)

type finding struct {
	Node    string `json:"node"`
	Subject string `json:"subject"`
	Problem string `json:"problem"`
}

// audit compares ledgers, PersistentVolumes, claims and the agents' reports.
func (s *snapshot) audit() []finding {
	var findings []finding
	reserved, published := map[berth.VolumeID]bool{}, map[string]bool{}
	for _, m := range s.fleet {
		findings = append(findings, s.auditNode(m)...)
		for _, r := range m.Ledger.Spec.Reservations {
			reserved[r.ID] = true
		}
	}
	for id, pvs := range s.pvs {
		for _, pv := range pvs {
			if published[pv.Name] = true; !reserved[id] {
				findings = append(findings, finding{pv.Annotations[berth.AnnotationNode], "persistentvolume/" + pv.Name, "has no reservation"})
			}
		}
	}
	for _, c := range s.claims {
		if c.Annotations[volume.AnnStorageProvisioner] == berth.Provisioner && c.Spec.VolumeName != "" && (!published[c.Spec.VolumeName] || c.Status.Phase == corev1.ClaimLost) {
			findings = append(findings, finding{"", "claim/" + c.Namespace + "/" + c.Name, "has lost its PersistentVolume"})
		}
	}
	slices.SortFunc(findings, func(a, b finding) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Subject, b.Subject)) })
	return findings
}

func (s *snapshot) auditNode(m cluster.Machine) (findings []finding) {
	note := func(subject, problem string) { findings = append(findings, finding{m.Node.Name, subject, problem}) }
	if l := m.Ledger; !l.Scanned() || l.Status.ObservedGeneration != l.Generation {
		note("agent", "has not reported on the present ledger")
	} else if eligible.Lost(m.Object) && len(l.Spec.Reservations) > 0 {
		note("agent", "is on a node that is not ready, so its report may be old")
	}
	for i, d := range m.Ledger.Status.Disks {
		if over := m.Overallocated(i); over > 0 {
			note(d.Path, "is overallocated by "+bytesize.Up(over))
		}
	}
	for _, o := range m.Orphans {
		note(string(o.ID), "is on disk with no reservation; restore or purge it")
	}
	for _, r := range cluster.Pointers(m.Ledger.Spec.Reservations) {
		if problem := s.auditVolume(m, r); problem != "" {
			note(fmt.Sprintf("%s (%s)", r.ID, r.Claim), problem)
		}
	}
	return findings
}

func (s *snapshot) auditVolume(m cluster.Machine, r *berth.Reservation) string {
	own := slices.IndexFunc(s.pvs[r.ID], func(pv *corev1.PersistentVolume) bool { return pv.UID == r.PV })
	switch state := s.volumeState(m, r); {
	case state == "Trashed":
		return ""
	case state == "Missing":
		return "is on a disk that " + m.Disk(r.Disk).Message
	case state == "Creating", state == "Releasing", state == "Lost":
		return fmt.Sprintf("is %s %s", state, m.Report(r.ID).Message)
	case own < 0:
		return "has no PersistentVolume of its own"
	case len(s.pvs[r.ID]) > 1:
		return "has more than one PersistentVolume"
	}
	pv, c := s.pvs[r.ID][own], s.claims[r.Claim.UID]
	switch at, _ := volumes.Locate(pv); {
	case at.Node != m.Node.Name || at.Disk != r.Disk || at.Path != r.Path:
		return "is not where its PersistentVolume says"
	case pv.Spec.Capacity.Storage().Value() != r.Bytes:
		return fmt.Sprintf("has %s in the ledger and %s in its PersistentVolume", bytesize.Down(r.Bytes), pv.Spec.Capacity.Storage())
	case c == nil && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return "has no claim, and has not been released"
	case c != nil && c.Spec.VolumeName != pv.Name:
		return "has a claim that is not bound to its PersistentVolume"
	default:
		return ""
	}
}

func (a *app) audit() *cobra.Command {
	var f format
	var patience time.Duration
	cmd := &cobra.Command{
		Use: "audit", Short: "Compare ledgers, PersistentVolumes, claims and disks; exit 1 if they disagree", Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			// Work in progress disagrees for a moment, so only what is in every look counts.
			var lasting []finding
			first, deadline := true, time.Now().Add(patience)
			err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
				snap, err := s.snapshot(ctx)
				if err != nil {
					return false, err
				}
				lasting = slices.DeleteFunc(snap.audit(), func(now finding) bool { return !first && !slices.Contains(lasting, now) })
				first = false
				return len(lasting) == 0 || time.Now().After(deadline), nil
			})
			if err != nil {
				return err
			}
			err = show(a, f, lasting, []column[finding]{
				{"NODE", false, func(r finding) string { return r.Node }},
				{"SUBJECT", false, func(r finding) string { return r.Subject }},
				{"PROBLEM", false, func(r finding) string { return r.Problem }},
			}, "Ledgers, PersistentVolumes, claims and disks agree.")
			if err == nil && len(lasting) > 0 {
				return errNo
			}
			return err
		}),
	}
	f.bind(cmd)
	cmd.Flags().DurationVar(&patience, "wait", 5*time.Second, "how long a disagreement must last to count")
	return cmd
}

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/disk"
)

// site is one disk in one pass.
type site struct {
	status berth.DiskStatus
	// before is its last report, or zero.
	before berth.DiskStatus
	// rule is nil for a disk that only keeps its volumes.
	rule   *berth.LedgerRule
	orders []berth.Reservation
	// reachable says that the right disk is there and may be worked on.
	reachable bool

	// The visit fills in the rest.
	fs      disk.Filesystem
	found   map[string]disk.Volume
	volumes []berth.VolumeStatus
}

// assigner decides which sightings are disks, and whose.
type assigner struct {
	ledger   *berth.DiskLedger
	orders   map[string][]berth.Reservation
	before   map[string]berth.DiskStatus
	seenAt   map[string]string
	sites    []*site
	refusals []berth.PathRefusal
}

func assign(l *berth.DiskLedger, sightings []sighting) ([]*site, []berth.PathRefusal) {
	a := assigner{ledger: l, orders: map[string][]berth.Reservation{}, before: map[string]berth.DiskStatus{}, seenAt: map[string]string{}}
	for _, r := range l.Spec.Reservations {
		a.orders[r.Disk] = append(a.orders[r.Disk], r)
	}
	for _, d := range l.Status.Disks {
		a.before[d.ID] = d
	}
	delete(a.before, "")
	// Known disks choose first, so that neither a copy nor a newcomer past the limit displaces one.
	sightings = slices.Clone(sightings)
	slices.SortStableFunc(sightings, func(x, y sighting) int { return a.rank(y) - a.rank(x) })
	for _, s := range sightings {
		if s.err != nil {
			a.failed(s)
		} else {
			a.readable(s)
		}
	}
	for _, d := range a.expected() {
		if !slices.ContainsFunc(a.sites, func(s *site) bool { return s.status.ID == d.ID }) {
			a.missing(d, sightings)
		}
	}
	slices.SortFunc(a.sites, func(x, y *site) int {
		return cmp.Or(strings.Compare(x.status.Path, y.status.Path), strings.Compare(x.status.ID, y.status.ID))
	})
	return a.sites, a.refusals
}

func (a *assigner) rank(s sighting) int {
	switch {
	case len(a.orders[s.id]) > 0 && a.orders[s.id][0].Path == s.path:
		return 2
	case a.before[s.id].Path == s.path:
		return 1
	default:
		return 0
	}
}

func (a *assigner) refuse(rules []*berth.LedgerRule, path, message string) {
	for _, rule := range rules {
		a.refusals = append(a.refusals, refusal(rule, path, message))
	}
}

func (a *assigner) failed(s sighting) {
	switch {
	case errors.Is(s.err, errHung):
		a.unusable(s, berth.DiskHung, hungMessage)
	case errors.Is(s.err, disk.ErrUnreadable):
		a.unusable(s, berth.DiskForeign, s.err.Error())
	case errors.Is(s.err, fs.ErrNotExist), errors.Is(s.err, syscall.ENOTDIR):
		named := slices.DeleteFunc(slices.Clone(s.rules), func(r *berth.LedgerRule) bool { return !literal(r.Path) })
		a.refuse(named, s.path, "is not an existing directory")
	case errors.Is(s.err, disk.ErrSymlink):
		a.refuse(s.rules, s.path, s.err.Error())
	default:
		a.unusable(s, berth.DiskMissing, "cannot be read: "+s.err.Error())
	}
}

// unusable reports a path that cannot be looked into as the disk that was last seen there.
func (a *assigner) unusable(s sighting, state berth.DiskState, message string) {
	var last []berth.DiskStatus
	for _, d := range a.ledger.Status.Disks {
		if d.Path == s.path && a.seenAt[d.ID] == "" && (len(s.rules) > 0 || len(a.orders[d.ID]) > 0) {
			last = append(last, d)
		}
	}
	if len(last) == 0 && len(s.rules) > 0 {
		last = []berth.DiskStatus{{Path: s.path, Pool: s.rules[0].Pool, Rule: s.rules[0].Name, Type: s.rules[0].Type}}
	}
	for _, d := range last {
		d.State, d.Message = state, message
		a.sites = append(a.sites, &site{status: d, before: a.before[d.ID], orders: a.orders[d.ID]})
	}
}

func (a *assigner) readable(s sighting) {
	orders := a.orders[s.id]
	if at := a.seenAt[s.id]; at != "" {
		a.refuse(s.rules, s.path, "has the same disk ID as "+at+"; it is a second mount or a copy of that disk")
		return
	}
	if len(orders) > 0 && orders[0].Path != s.path {
		a.refuse(s.rules, s.path, "is the disk whose volumes expect it at "+orders[0].Path+"; mount it there")
		return
	}
	rule, pool := a.owner(s)
	if rule == nil && len(orders) == 0 {
		return
	}
	if len(orders) == 0 && len(a.sites) >= berth.MaxDisksPerNode {
		a.refuse([]*berth.LedgerRule{rule}, s.path, fmt.Sprintf("is beyond the limit of %d disks on a node", berth.MaxDisksPerNode))
		return
	}
	st := &site{rule: rule, orders: orders, before: a.before[s.id], reachable: true, fs: s.fs}
	st.status = berth.DiskStatus{ID: s.id, Path: s.path, Pool: pool, Type: st.before.Type, State: berth.DiskHealthy, Filesystem: s.fs.ID, TotalBytes: s.fs.Total}
	// A disk that loses its rule goes on lending what it lent.
	st.status.OversubscriptionPercent = st.before.OversubscriptionPercent
	if rule != nil {
		st.status.Rule, st.status.Type, st.status.OversubscriptionPercent = rule.Name, rule.Type, rule.OversubscriptionPercent
		st.status.Labels = map[string]string{berth.LabelType: string(rule.Type), berth.LabelFilesystem: s.fs.Type, berth.LabelRotational: strconv.FormatBool(s.fs.Rotational)}
		maps.Copy(st.status.Labels, rule.Labels)
		if rule.Type == berth.DiskMount && s.stranger != "" {
			st.status.State = berth.DiskForeign
			st.status.Message = fmt.Sprintf("holds files that are not Berth's, such as %q; empty it, or use a Path rule", s.stranger)
			st.reachable = s.id != ""
		}
	}
	if s.id != "" {
		a.seenAt[s.id] = s.path
	}
	a.sites = append(a.sites, st)
}

// owner picks a disk's pool: that of its volumes, else its present one, else the oldest that wants it.
func (a *assigner) owner(s sighting) (*berth.LedgerRule, string) {
	var willing []*berth.LedgerRule
	for _, rule := range s.rules {
		if why := a.unfit(rule, s); why != "" {
			a.refuse([]*berth.LedgerRule{rule}, s.path, why)
		} else {
			willing = append(willing, rule)
		}
	}
	pool := a.before[s.id].Pool
	if orders := a.orders[s.id]; len(orders) > 0 {
		pool = orders[0].Pool
	} else if len(willing) > 0 && !slices.ContainsFunc(willing, func(r *berth.LedgerRule) bool { return r.Pool == pool }) {
		pool = willing[0].Pool
	}
	var chosen *berth.LedgerRule
	for _, rule := range willing {
		if rule.Pool == pool {
			chosen = rule
		} else {
			a.refuse([]*berth.LedgerRule{rule}, s.path, "belongs to pool "+pool)
		}
	}
	return chosen, pool
}

var networkFilesystems = []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "fuse.glusterfs", "fuse.sshfs"}

func (a *assigner) unfit(rule *berth.LedgerRule, s sighting) string {
	expected := slices.ContainsFunc(a.ledger.Spec.Reservations, func(r berth.Reservation) bool { return r.Path == s.path })
	switch {
	case slices.Contains(networkFilesystems, s.fs.Type):
		return "is on a network filesystem (" + s.fs.Type + "), whose space other nodes could promise too"
	case rule.Type == berth.DiskRoot && !s.fs.OnRoot:
		return "is not on the root filesystem; use a Path rule"
	case rule.Type != berth.DiskRoot && s.fs.OnRoot:
		return "is on the root filesystem, so its disk is probably not mounted; mount it, or use a Root rule"
	case rule.Type == berth.DiskMount && !s.fs.MountPoint:
		return "is not a mount point; mount a disk there, or use a Path rule"
	case rule.Type == berth.DiskPath && expected && s.id == "" && !s.fs.MountPoint:
		return "is blank where volumes are expected, so its disk is probably not mounted; mount it, or run kubectl berth forget"
	default:
		return ""
	}
}

// expected lists the disks that should be there: those with reservations, and those that a rule
// still names and that had orphans. A task must not start empty because such a disk is unmounted.
func (a *assigner) expected() (disks []berth.DiskStatus) {
	for id, orders := range a.orders {
		d := a.before[id]
		d.ID, d.Path, d.Pool = id, orders[0].Path, orders[0].Pool
		disks = append(disks, d)
	}
	for _, v := range a.ledger.Status.Volumes {
		d := a.before[v.Disk]
		if v.State == berth.VolumeOrphan && slices.ContainsFunc(a.ledger.Spec.Rules, func(r berth.LedgerRule) bool { return r.Pool == d.Pool && matches(&r, d.Path) }) {
			disks = append(disks, d)
		}
	}
	return disks
}

func (a *assigner) missing(d berth.DiskStatus, sightings []sighting) {
	d.State, d.Message = berth.DiskMissing, "is not mounted at "+d.Path+"; mount it there, or if it is gone for good, run kubectl berth replace for its instances and then kubectl berth forget"
	for _, s := range sightings {
		if s.id == d.ID {
			d.Message = "was found at " + s.path + "; mount it at " + d.Path + " again"
		} else if s.path == d.Path && errors.Is(s.err, errHung) {
			d.State, d.Message = berth.DiskHung, hungMessage
		}
	}
	a.sites = append(a.sites, &site{status: d, before: a.before[d.ID], orders: a.orders[d.ID]})
}

// Package agent runs on each node. It finds the disks that its ledger's rules name, carries out
// the ledger's reservations on them, and reports what it sees in the ledger's status.
package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/retry"
	"berth.dev/berth/internal/node/disk"
)

// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers,verbs=get;list;watch
// +kubebuilder:rbac:groups=berth.dev,resources=diskledgers/status,verbs=patch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// Options configure an agent.
type Options struct {
	Node string
	Host *disk.Host
	// Interval is the time between looks at the disks.
	Interval time.Duration
	// Deadline is how long one step may take before its disk counts as Hung.
	Deadline time.Duration
	// ScanRate bounds usage scans, in entries a second.
	ScanRate int
}

// Agent reconciles one node's ledger.
type Agent struct {
	Options
	client client.Client
	live   client.Reader
	events events.EventRecorder

	guards guards
	jobs   *jobs
	meters *meters
	// known is what is remembered of each disk between passes, by ID. None of it must survive a restart.
	known     map[string]*memory
	wake      chan event.GenericEvent
	confirmed bool
	// unacknowledged is since when a write has been put off.
	unacknowledged time.Time
}

// CacheOptions limit an agent's cache to its own ledger.
func CacheOptions(node string) cache.Options {
	return cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.name", node), DefaultTransform: cache.TransformStripManagedFields()}
}

// Setup adds an agent to a manager.
func Setup(mgr ctrl.Manager, o Options) (*Agent, error) {
	a := &Agent{
		Options: o, client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder("berth-agent"),
		known: map[string]*memory{}, wake: make(chan event.GenericEvent, 1),
	}
	a.guards.deadline = o.Deadline
	a.jobs = newJobs(o.Interval, a.kick)
	a.meters = newMeters(o.Host, o.ScanRate, a.jobs)
	if err := mgr.Add(a.jobs); err != nil {
		return nil, err
	}
	return a, ctrl.NewControllerManagedBy(mgr).Named("agent").
		For(&berth.DiskLedger{}, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, replaced))).
		WatchesRawSource(source.Channel(a.wake, &handler.EnqueueRequestForObject{})).
		WithOptions(retry.Controller(1, o.Interval)).
		Complete(a)
}

// replaced passes a ledger that was deleted and made again while the watch was down.
var replaced = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool { return e.ObjectOld.GetUID() != e.ObjectNew.GetUID() }}

func (a *Agent) kick() {
	select {
	case a.wake <- event.GenericEvent{Object: &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: a.Node}}}:
	default:
	}
}

// Reconcile is one pass over the node's disks.
func (a *Agent) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	ledger, err := a.read(ctx, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	next := ctrl.Result{RequeueAfter: a.pace(ledger)}
	if !ledger.Authentic() {
		return next, nil
	}
	sightings, refusals, err := a.survey(ledger)
	if err != nil {
		return ctrl.Result{}, err
	}
	sites, refused := assign(ledger, sightings)
	a.visitAll(ctx, ledger, sites)
	measured := a.meters.update(ctx, sites, next.RequeueAfter)
	status := report(ledger, sites, append(refusals, refused...), measured)
	if equality.Semantic.DeepEqual(status, ledger.Status) {
		return next, nil
	}
	if wait := a.putOff(ledger, status); wait > 0 {
		return ctrl.Result{RequeueAfter: min(wait, next.RequeueAfter)}, nil
	}
	if err := a.write(ctx, ledger, status); err != nil {
		return ctrl.Result{}, fmt.Errorf("reporting: %w", err)
	}
	return next, nil
}

// putOff holds back for a moment a status that says nothing but that a generation was seen, so
// that the manager's steps for a volume share one such write.
func (a *Agent) putOff(l *berth.DiskLedger, status berth.DiskLedgerStatus) time.Duration {
	same := status.DeepCopy()
	same.ObservedGeneration, same.Counts.Volumes = l.Status.ObservedGeneration, l.Status.Counts.Volumes
	for i := range same.Conditions {
		same.Conditions[i].ObservedGeneration = same.ObservedGeneration
	}
	if !equality.Semantic.DeepEqual(*same, l.Status) {
		return 0
	}
	if a.unacknowledged.IsZero() {
		a.unacknowledged = time.Now()
	}
	return time.Until(a.unacknowledged.Add(a.Interval / 2))
}

// read trusts the cache only at rest. An order from a stale spec could make a volume again that
// has since been committed and lost.
func (a *Agent) read(ctx context.Context, key types.NamespacedName) (*berth.DiskLedger, error) {
	cached := &berth.DiskLedger{}
	if err := a.client.Get(ctx, key, cached); err != nil || (a.confirmed && atRest(cached)) {
		return cached, err
	}
	live := &berth.DiskLedger{}
	err := a.live.Get(ctx, key, live)
	a.confirmed = err == nil && live.ResourceVersion == cached.ResourceVersion
	return live, err
}

func atRest(l *berth.DiskLedger) bool {
	trashed := map[berth.VolumeID]bool{}
	for _, v := range l.Status.Volumes {
		trashed[v.ID] = v.State == berth.VolumeTrashed
	}
	return l.Status.ObservedGeneration == l.Generation && !slices.ContainsFunc(l.Spec.Reservations, func(r berth.Reservation) bool {
		return r.State != berth.Committed && (!trashed[r.ID] || r.Release == nil || r.Release.Action != berth.ActionTrash)
	})
}

// pace quickens while space is lent, because then a late look can cost an owner its space.
func (a *Agent) pace(l *berth.DiskLedger) time.Duration {
	if slices.ContainsFunc(l.Spec.Reservations, func(r berth.Reservation) bool { return r.Revocable }) {
		return a.Interval / 5
	}
	return a.Interval
}

// write needs no resourceVersion: the status is the agent's alone, and holds only what was seen.
// It does need the UID, so that a new ledger never inherits a scan made for the old one.
func (a *Agent) write(ctx context.Context, l *berth.DiskLedger, status berth.DiskLedgerStatus) error {
	body, err := json.Marshal(status)
	if err != nil {
		return err
	}
	a.confirmed, a.unacknowledged = false, time.Time{}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status","value":%s}]`, l.UID, body)
	return a.client.Status().Patch(ctx, l, client.RawPatch(types.JSONPatchType, patch))
}

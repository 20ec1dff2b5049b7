package write

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/notice"
	"berth.dev/berth/internal/core/plan"
)

// Doer carries out plans.
type Doer struct {
	Client  client.Client
	Ledgers *Queues
	Events  events.EventRecorder
}

// Do makes a plan's writes up to the first that fails, and sends its events if none did.
func (d Doer) Do(ctx context.Context, p *plan.Plan) error {
	if p.Forbidden != nil {
		return p.Forbidden
	}
	if p.Needs != 0 {
		return errors.New("the plan lacks a reading that it has asked for")
	}
	for _, action := range p.Actions {
		if err := d.DoOne(ctx, action); err != nil {
			return err
		}
	}
	for _, n := range p.Notices {
		Event(d.Events, n)
	}
	return nil
}

// DoEach makes writes that do not depend on each other, whichever of them fail.
func (d Doer) DoEach(ctx context.Context, actions []plan.Action) (err error) {
	for _, action := range actions {
		err = errors.Join(err, d.DoOne(ctx, action))
	}
	return err
}

// DoOrRedecide is Do for a plan that may begin with a change to a ledger, and that can be decided again with no
// request. If the ledger has changed when its turn comes, the plan from redecide is carried out in its place. That
// may be nil, if more would have to be read.
func (d Doer) DoOrRedecide(ctx context.Context, p *plan.Plan, redecide func(*berth.DiskLedger) *plan.Plan) error {
	first := firstLedger(p)
	if first == nil {
		return d.Do(ctx, p)
	}
	err := d.Ledgers.Update(ctx, first, func(later *berth.DiskLedger) *berth.DiskLedger {
		p = redecide(later)
		if l := firstLedger(p); l != nil && l.Name == later.Name {
			return l
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.Do(ctx, &plan.Plan{Actions: p.Actions[1:], Notices: p.Notices})
}

// firstLedger is the ledger that a sound plan begins by writing, or nil.
func firstLedger(p *plan.Plan) *berth.DiskLedger {
	if p == nil || p.Forbidden != nil || p.Needs != 0 || len(p.Actions) == 0 {
		return nil
	}
	update, _ := p.Actions[0].(plan.UpdateLedger)
	return update.Ledger
}

// DoOne makes one write.
func (d Doer) DoOne(ctx context.Context, action plan.Action) error {
	c := d.Client
	switch a := action.(type) {
	case plan.UpdateLedger:
		return d.Ledgers.Update(ctx, a.Ledger, nil)
	case plan.LabelClaim:
		return client.IgnoreNotFound(Label(ctx, c, a.Claim, berth.LabelMoving, string(a.Operation)))
	case plan.MarkPV:
		return Patch(ctx, c, a.PV, func(pv *corev1.PersistentVolume) {
			if pv.Annotations[berth.AnnotationLeaving] = a.Mark; a.Mark == "" {
				delete(pv.Annotations, berth.AnnotationLeaving)
			}
		})
	case plan.RemovePV:
		if err := DeleteUnchanged(ctx, c, a.PV); err != nil {
			return err
		}
		return DropFinalizers(ctx, c, a.PV)
	case plan.CreatePV:
		return c.Create(ctx, a.PV)
	case plan.HoldPod:
		return HoldPod(ctx, c, a.Pod, a.Operation)
	case plan.EvictPod:
		return d.stopped(a.Pod, a.Why, Evict(ctx, c, a.Pod))
	case plan.DeletePod:
		if a.Force || a.Grace > 0 {
			return d.stopped(a.Pod, a.Why, Delete(ctx, c, a.Pod, client.GracePeriodSeconds(a.Grace)))
		}
		return d.stopped(a.Pod, a.Why, Delete(ctx, c, a.Pod))
	case plan.CreateOperation:
		return client.IgnoreAlreadyExists(c.Create(ctx, a.Operation))
	case plan.DeleteOperation:
		return Delete(ctx, c, a.Operation)
	default:
		return doToData(ctx, c, action)
	}
}

// stopped tells a pod's owner why it was stopped, unless that has failed.
func (d Doer) stopped(pod *corev1.Pod, why string, err error) error {
	if err == nil && why != "" {
		Event(d.Events, notice.Stopped(pod, why))
	}
	return err
}

// maxNote is the API server's limit for an event's note.
const maxNote = 1024

// Event records a notice.
func Event(to events.EventRecorder, n notice.Notice) {
	to.Eventf(n.Regarding, n.Related, n.Type, n.Reason, n.Reason, "%s", notice.Clip(n.Message, maxNote))
}

// Warn records a warning on an object.
func (d Doer) Warn(o client.Object, reason, message string) {
	Event(d.Events, notice.Notice{Regarding: o, Type: corev1.EventTypeWarning, Reason: reason, Message: message})
}

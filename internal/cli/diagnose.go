package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/instance"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/kube/view"
	"berth.dev/berth/internal/kube/write"
)

// explainer reads what diagnosis needs to answer one run of explain.
type explainer struct {
	*session
	fleet     []cluster.Machine
	sightings diagnosis.Sightings
	pools     map[string]cluster.Pool
	// pods holds the namespaces that have been read.
	pods map[string][]*corev1.Pod
}

func (s *session) explainer(ctx context.Context) (x *explainer, err error) {
	x = &explainer{session: s, pods: map[string][]*corev1.Pod{}}
	if x.fleet, err = s.view.Fleet(ctx); err != nil {
		return nil, err
	}
	x.sightings = diagnosis.Sight(x.fleet)
	x.pools, err = s.view.Pools(ctx)
	return x, err
}

func (s *explainer) podsIn(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	if pods, read := s.pods[namespace]; read {
		return pods, nil
	}
	var list corev1.PodList
	if err := s.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	s.pods[namespace] = cluster.Pointers(list.Items)
	return s.pods[namespace], nil
}

// holders names what takes the room of a disk.
func (s *explainer) holders(node, disk string) []string {
	for _, m := range s.fleet {
		if m.Node.Name == node {
			return diagnosis.Holders(m.Inventory, disk)
		}
	}
	return nil
}

// judge gives each disk's verdict on each new volume.
func (s *explainer) judge(nodes []*placement.Node, volumes []placement.Volume) (verdicts []diskVerdict) {
	for _, v := range cluster.Pointers(volumes) {
		for _, n := range nodes {
			for _, d := range cluster.Pointers(n.Disks) {
				if v.On != "" || d.Pool != v.Pool {
					continue
				}
				verdict := diskVerdict{Volume: v.Name, Node: n.Name, Disk: d.Path, Verdict: n.Describe(d, v)}
				if judged := n.Judge(d, v); judged == placement.NoRoom || judged == placement.Fits {
					verdict.HeldBy = s.holders(n.Name, d.ID)
				}
				verdicts = append(verdicts, verdict)
			}
		}
	}
	return verdicts
}

func (s *explainer) explainTask(ctx context.Context, t *berth.StatefulTask) (explanation, error) {
	e, err := s.forecast(ctx, t)
	if err != nil {
		return e, err
	}
	ready := meta.FindStatusCondition(t.Status.Conditions, berth.ConditionReady)
	if ready == nil || t.Status.ObservedGeneration != t.Generation {
		e.OK = false
		e.Details = append(e.Details, "the manager has not seen this spec yet; if that lasts, check its pod")
		return e, nil
	}
	if e.OK {
		e = explanation{Subject: e.Subject, OK: true, Reason: ready.Reason, Message: ready.Message}
		if ready.Status != metav1.ConditionTrue {
			e.refuse(diagnosis.Advise(&berth.Cause{Reason: ready.Reason, Message: ready.Message}))
		}
		if err := s.refine(ctx, t, &e); err != nil {
			return e, err
		}
	}
	e.Details = instanceDetails(t, ready, e.Reason)
	return e, nil
}

// refine looks behind a task's status, which repeats the scheduler and cannot see a disk that has moved.
func (s *explainer) refine(ctx context.Context, t *berth.StatefulTask, e *explanation) error {
	var own corev1.PersistentVolumeClaimList
	ofTask := client.MatchingLabels{berth.LabelTask: t.Name}
	if err := s.List(ctx, &own, client.InNamespace(t.Namespace), ofTask); err != nil {
		return err
	}
	for _, c := range cluster.Pointers(own.Items) {
		if answer := s.outOfSight(t, c); answer != nil {
			e.refuse(answer)
			return nil
		}
	}
	if e.Reason != berth.ReasonUnschedulable && e.Reason != berth.ReasonFilling {
		return nil
	}
	pods, err := s.podsIn(ctx, t.Namespace)
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, t) && pod.Spec.NodeName == "" {
			of, err := s.explainPod(ctx, pod)
			if err == nil && !of.OK && of.Reason != berth.ReasonProvisioning {
				e.Reason, e.Message, e.NextStep = of.Reason, "pod "+pod.Name+": "+of.Message, of.NextStep
				if of.Reason == berth.ReasonFilling {
					e.Message = strings.Join(append([]string{e.Message}, of.Details...), "; ")
				}
			}
			return err
		}
	}
	return err
}

// outOfSight answers for a claim that a task needs, if its agent is down or its disk has moved.
func (s *explainer) outOfSight(t *berth.StatefulTask, c *corev1.PersistentVolumeClaim) *berth.Cause {
	needed := func(in berth.InstanceStatus) bool { return in.Index == claims.Ref(c).Index && !in.State.Finished() }
	if claims.Superseded(c) || !slices.ContainsFunc(t.Status.Instances, needed) {
		return nil
	}
	for _, m := range s.fleet {
		r := m.ForClaim(c.UID)
		if r != nil && (m.AgentDown || s.sightings.Moved(m.Ledger, r) != "") {
			v := cluster.Volume{Claim: c, NodeName: m.Node.Name, Machine: m, Reservation: r}
			return diagnosis.Unreachable(v, s.sightings)
		}
	}
	return nil
}

func instanceDetails(t *berth.StatefulTask, ready *metav1.Condition, shown string) (details []string) {
	for _, in := range t.Status.Instances {
		if in.Reason == "" {
			continue
		}
		detail := fmt.Sprintf("instance %d has been %s for %s (%s)", in.Index, in.State, age(&in.Since), in.Reason)
		if in.Reason != shown || !strings.HasSuffix(ready.Message, in.Message) {
			detail += ": " + in.Message
		}
		details = append(details, detail)
	}
	return details
}

// forecast runs the controller's own admission on a task, which need not exist, and stores nothing.
func (s *explainer) forecast(ctx context.Context, t *berth.StatefulTask) (explanation, error) {
	w, err := s.view.Task(ctx, t)
	if err != nil {
		return explanation{}, err
	}
	trial := instance.RevisionOf(t).TrialPod(t)
	trial.OwnerReferences = nil
	// Someone who may not create pods gets an answer from the template alone.
	if pod, _ := write.TryPod(ctx, s, trial); pod != nil {
		w.Admitted = cluster.FilterFor(&pod.Spec)
	}
	f := instance.Predict(w, time.Now())
	e := explanation{Subject: "task/" + t.Name, Disks: s.judge(f.Nodes, f.Volumes)}
	e.forecast("instance", f.Fitting, int64(f.Index), diagnosis.Advise(f.Refusal))
	if f.Later > 0 && f.Refusal == nil {
		e.Message += fmt.Sprintf(", and %d more as those finish", f.Later)
	}
	return e, nil
}

func (s *explainer) explainClaim(ctx context.Context, c *corev1.PersistentVolumeClaim) (explanation, error) {
	v, err := s.view.Volume(ctx, c)
	if err != nil {
		return explanation{}, err
	}
	if v.Reservation != nil {
		e := s.explainVolume(v)
		if !e.OK {
			return e, nil
		}
		why, err := s.waitingRequest(ctx, c)
		e.refuse(why)
		return e, err
	}
	pods, err := s.podsIn(ctx, c.Namespace)
	if err != nil {
		return explanation{}, err
	}
	for _, pod := range pods {
		if c.UID != "" && !claims.Ended(pod) && claims.Uses(pod, claims.Ref(c)) {
			return s.explainPod(ctx, pod)
		}
	}
	request, refusal, ours, err := s.request(ctx, c, c.Name)
	if err != nil || !ours {
		return explanation{}, cmp.Or(err, notOurs(c))
	}
	e := explanation{Subject: "claim/" + c.Name, OK: true, Message: "it fits, and gets its volume when a pod uses it"}
	refusal = cmp.Or(refusal, v.Hindrance)
	d := &cluster.Demand{Pod: &corev1.Pod{}, Volumes: []placement.Volume{request}, Refusal: refusal}
	if pool, found := cluster.PoolOf(s.pools, c); found {
		d.Classes, d.Node = append(d.Classes, pool.ClassOf(c)), claims.SelectedNode(c)
	}
	s.try(&e, d)
	return e, nil
}

func notOurs(c *corev1.PersistentVolumeClaim) error {
	return fmt.Errorf("claim %s is not on a DiskPool's StorageClass", c.Name)
}

// explainVolume is for a claim that has a reservation.
func (s *explainer) explainVolume(v cluster.Volume) explanation {
	r := v.Reservation
	e := explanation{Subject: "claim/" + v.Claim.Name, OK: true}
	e.Message = fmt.Sprintf("its volume %s is on %s (%s)", r.ID, r.Path, v.NodeName)
	e.refuse(diagnosis.OfClaim(v, s.sightings))
	if fill := r.Fill; fill != nil && fill.Failure == "" {
		if i := slices.IndexFunc(s.fleet, func(m cluster.Machine) bool { return m.Node.Name == fill.From.Node }); i >= 0 {
			e.Details = []string{diagnosis.FillProgress(s.fleet[i], r)}
		}
	}
	if e.Reason == berth.ReasonInsufficientCapacity {
		e.Details = []string{"the disk is held by " + diagnosis.FirstFew(diagnosis.Holders(v.Inventory, r.Disk))}
	}
	return e
}

// request is view.Request that also catches a mistyped pool.
func (s *explainer) request(
	ctx context.Context, c *corev1.PersistentVolumeClaim, volume string,
) (request placement.Volume, refusal *berth.Cause, ours bool, err error) {
	request, refusal, ours, err = s.view.Request(ctx, c, volume, s.pools, nil)
	if err == nil && !ours {
		refusal, err = s.missingClass(ctx, c)
	}
	return request, refusal, ours || refusal != nil, err
}

// missingClass catches a mistyped pool, which the manager never hears of.
func (s *explainer) missingClass(ctx context.Context, c *corev1.PersistentVolumeClaim) (*berth.Cause, error) {
	name := claims.Class(c)
	if name == "" || c.Spec.VolumeName != "" {
		return nil, nil
	}
	if class, err := view.Find[storagev1.StorageClass](ctx, s, "", name); class != nil || err != nil {
		return nil, err
	}
	message := fmt.Sprintf("claim %s names %q, and there is no such DiskPool or StorageClass", c.Name, name)
	return &berth.Cause{Reason: berth.ReasonPoolNotFound, Message: message}, nil
}

func (s *explainer) explainPod(ctx context.Context, pod *corev1.Pod) (explanation, error) {
	e := explanation{Subject: "pod/" + pod.Name, OK: true, Message: "it waits for no volume"}
	d, err := s.view.Demand(ctx, pod, s.pools)
	if err != nil {
		return e, err
	}
	var home *corev1.Node
	for i, c := range d.Claims {
		v, err := s.view.Volume(ctx, c)
		if err != nil {
			return e, err
		}
		if d.Volumes[i].On == "" && (v.Reservation == nil || diagnosis.Unfilled(v) == nil) {
			continue
		}
		home = v.Object
		if v.Reservation != nil && diagnosis.OfClaim(v, s.sightings) != nil {
			return s.explainVolume(v), nil
		}
	}
	if pod.Spec.NodeName == "" {
		neighbours, err := s.podsIn(ctx, pod.Namespace)
		if err != nil {
			return e, err
		}
		e.refuse(diagnosis.Unscheduled(d, home, neighbours))
	}
	if len(d.Unbound) > 0 {
		return s.explainUnbound(ctx, e, d)
	}
	if e.OK && pod.Status.Phase == corev1.PodPending {
		e.Details = []string{"it is Pending for another cause, which kubectl describe pod shows"}
	}
	return e, nil
}

// explainUnbound goes on for a pod that has claims without volumes.
func (s *explainer) explainUnbound(ctx context.Context, e explanation, d *cluster.Demand) (explanation, error) {
	for _, c := range d.Unbound {
		refusal, err := s.missingClass(ctx, c)
		if err != nil {
			return e, err
		}
		d.Refusal = cmp.Or(d.Refusal, refusal)
	}
	if answer := diagnosis.Bypassed(d); answer != nil {
		e.refuse(answer)
		return e, nil
	}
	if e.OK {
		e.refuse(diagnosis.Advise(berth.Because(berth.ReasonProvisioning, "its volumes fit, and are being placed")))
	}
	s.try(&e, d)
	return e, nil
}

// try runs the manager's own placement on a demand.
func (s *explainer) try(e *explanation, d *cluster.Demand) {
	refusal := d.Refusal
	if refusal == nil {
		nodes := cluster.Candidates(s.fleet, d.Filter(), d.Node)
		_, refusal = cluster.Fit(nodes, d.Volumes)
		e.Disks = s.judge(nodes, d.Volumes)
	}
	e.refuse(diagnosis.Advise(refusal))
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/controllers/task"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/eligible"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/kube/view"
)

func (e *explanation) refuse(r *placement.Refusal) {
	e.OK, e.Reason, e.Message = false, r.Reason, r.Message
}

func (e *explanation) judge(nodes []*placement.Node, volumes []placement.Volume) {
	for _, v := range cluster.Pointers(volumes) {
		for _, n := range nodes {
			for _, d := range cluster.Pointers(n.Disks) {
				if v.On == "" && d.Pool == v.Pool {
					e.Disks = append(e.Disks, diskVerdict{v.Name, n.Name, d.Path, n.Describe(d, v)})
				}
			}
		}
	}
}

func (s *session) explainTask(ctx context.Context, t *berth.StatefulTask) (explanation, error) {
	e, err := s.forecast(ctx, t)
	ready := meta.FindStatusCondition(t.Status.Conditions, berth.ConditionReady)
	if ready == nil || t.Status.ObservedGeneration != t.Generation {
		e.OK, e.Details = false, append(e.Details, "the manager has not seen this spec yet; if that lasts, check its pod")
		return e, err
	}
	if e.OK {
		e.OK, e.Reason, e.Message, e.Disks = ready.Status == "True", ready.Reason, ready.Message, nil
	}
	e.Details = nil
	for _, in := range t.Status.Instances {
		if in.Reason == "" {
			continue
		}
		detail := fmt.Sprintf("instance %d has been %s for %s (%s)", in.Index, in.State, age(&in.Since), in.Reason)
		if !strings.HasSuffix(e.Message, in.Message) {
			detail += ": " + in.Message
		}
		e.Details = append(e.Details, detail)
	}
	return e, err
}

func (s *session) forecast(ctx context.Context, t *berth.StatefulTask) (explanation, error) {
	f, err := task.Predict(ctx, s.view, t)
	if err != nil {
		return explanation{}, err
	}
	e := explanation{Subject: "task/" + t.Name, OK: true, Message: fmt.Sprintf("it fits: %d instances would get new volumes", f.Fitting)}
	if f.Fitting == 0 {
		e.Message = "it needs no new volumes"
	}
	if e.judge(f.Nodes, f.Volumes); f.Refusal != nil {
		e.refuse(f.Refusal)
		e.Details = []string{fmt.Sprintf("%d instances would get new volumes, and instance %d would be the first to wait", f.Fitting, f.Index)}
	}
	return e, nil
}

func (s *session) explainClaim(ctx context.Context, c *corev1.PersistentVolumeClaim) (explanation, error) {
	e := explanation{Subject: "claim/" + c.Name, OK: true}
	held, err := s.view.Volume(ctx, c)
	if r := held.Reservation; r != nil {
		e.Message = fmt.Sprintf("its volume %s is on %s (%s)", r.ID, r.Path, held.NodeName)
		if r.State == berth.Reserved {
			e.refuse(&placement.Refusal{Reason: berth.ReasonProvisioning, Message: fmt.Sprintf("its volume is being made on %s (%s)", r.Path, held.NodeName)})
		} else if c.DeletionTimestamp != nil {
			e.refuse(&placement.Refusal{Reason: berth.ReasonClaimDeleted, Message: "it was deleted, and goes when its pod stops; " + e.Message})
		} else if _, err := held.Grow(r, claims.Bytes(c)); err != nil {
			e.refuse(&placement.Refusal{Reason: berth.ReasonInsufficientCapacity, Message: "it cannot grow: " + err.Error()})
		} else if i := held.Node.Index(r.Disk); i >= 0 && held.Trouble(i) != "" {
			e.refuse(&placement.Refusal{Reason: berth.ReasonDiskUnavailable, Message: fmt.Sprintf("its disk %s on %s %s", r.Path, held.NodeName, held.Trouble(i))})
		}
	}
	if err != nil || held.Reservation != nil {
		return e, err
	}
	var pods corev1.PodList
	if err := s.List(ctx, &pods, client.InNamespace(c.Namespace)); err != nil {
		return e, err
	}
	for _, pod := range cluster.Pointers(pods.Items) {
		for _, name := range claims.Of(pod) {
			if name == c.Name && c.UID != "" && !claims.Ended(pod) {
				return s.explainPod(ctx, pod)
			}
		}
	}
	pools, err := s.view.Pools(ctx)
	if err != nil {
		return e, err
	}
	request, refusal, ours, err := s.view.Request(ctx, c, c.Name, pools)
	if err == nil && !ours {
		if refusal, err = s.missingClass(ctx, c); refusal == nil {
			err = cmp.Or(err, fmt.Errorf("claim %s is not on a DiskPool's StorageClass", c.Name))
		}
	}
	if err != nil {
		return e, err
	}
	e.Message = "it fits, and gets its volume when a pod uses it"
	return e, s.try(ctx, &e, &cluster.Demand{Pod: &corev1.Pod{}, Volumes: []placement.Volume{request}, Refusal: refusal})
}

// missingClass catches a mistyped pool, which the manager never hears of.
func (s *session) missingClass(ctx context.Context, c *corev1.PersistentVolumeClaim) (*placement.Refusal, error) {
	name := claims.Pool(c)
	if name == "" || c.Spec.VolumeName != "" {
		return nil, nil
	}
	if class, err := view.Find[storagev1.StorageClass](ctx, s, "", name); class != nil || err != nil {
		return nil, err
	}
	return &placement.Refusal{Reason: berth.ReasonPoolNotFound, Message: fmt.Sprintf("claim %s names %q, and there is no such DiskPool or StorageClass", c.Name, name)}, nil
}

func (s *session) explainPod(ctx context.Context, pod *corev1.Pod) (explanation, error) {
	e := explanation{Subject: "pod/" + pod.Name, OK: true, Message: "it waits for no volume"}
	pools, err := s.view.Pools(ctx)
	if err != nil {
		return e, err
	}
	d, err := s.view.Demand(ctx, pod, pools)
	if err != nil {
		return e, err
	}
	for i, c := range d.Claims {
		if d.Volumes[i].On == "" {
			continue
		}
		if bound, err := s.explainBound(ctx, c); err != nil || !bound.OK {
			return bound, err
		}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			e.refuse(&placement.Refusal{Reason: berth.ReasonUnschedulable, Message: c.Message})
		}
	}
	if len(d.Unbound) == 0 {
		if e.OK && pod.Status.Phase == corev1.PodPending {
			e.Details = []string{"it is Pending for another cause, which kubectl describe pod shows"}
		}
		return e, nil
	}
	for _, c := range d.Unbound {
		refusal, err := s.missingClass(ctx, c)
		if err != nil {
			return e, err
		}
		d.Refusal = cmp.Or(d.Refusal, refusal)
	}
	if e.OK {
		e.refuse(&placement.Refusal{Reason: berth.ReasonProvisioning, Message: "its volumes fit, and are being placed"})
	}
	return e, s.try(ctx, &e, d)
}

// explainBound is explainClaim for one that has a PersistentVolume, which never leads back to a pod.
func (s *session) explainBound(ctx context.Context, c *corev1.PersistentVolumeClaim) (explanation, error) {
	if held, err := s.view.Volume(ctx, c); held.Reservation == nil {
		return explanation{OK: true}, err
	}
	return s.explainClaim(ctx, c)
}

// try runs the manager's own placement on a demand.
func (s *session) try(ctx context.Context, e *explanation, d *cluster.Demand) error {
	if d.Refusal != nil {
		e.refuse(d.Refusal)
		return nil
	}
	fleet, err := s.view.Fleet(ctx)
	nodes := cluster.Candidates(fleet, eligible.For(&d.Pod.Spec), d.Node)
	if _, refusal := cluster.Fit(nodes, d.Volumes); refusal != nil {
		e.refuse(refusal)
	}
	e.judge(nodes, d.Volumes)
	return err
}

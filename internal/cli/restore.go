package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/inventory"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/kube/view"
)

type restoreOptions struct {
	toTask, yes bool
	claim       string
	timeout     time.Duration
}

func (a *app) restore() *cobra.Command {
	var o restoreOptions
	cmd := &cobra.Command{
		Use: "restore ID...", Short: "Bring back trashed or orphaned volumes, as claims or into their tasks", Args: cobra.MinimumNArgs(1),
		Long:              "Bring back trashed or orphaned volumes, in their old namespace or in --namespace.\nName all of an instance's volumes in one command, so that it never starts on a mixture.",
		ValidArgsFunction: a.completing(looseVolumes),
		Example:           "  kubectl berth restore --to-task v-0123456789abcdef0123\n  kubectl berth restore v-0123456789abcdef0123 --claim old-data",
		RunE:              a.connected(func(ctx context.Context, s *session, ids []string) error { return s.restore(ctx, ids, o) }),
	}
	cmd.Flags().BoolVar(&o.toTask, "to-task", false, "give each volume back to the instance that had it")
	cmd.Flags().StringVar(&o.claim, "claim", "", "the new claim's name; by default its old one, or restored-ID for a task's volume")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask before taking the place of an instance's present volume")
	cmd.Flags().DurationVar(&o.timeout, "timeout", time.Minute, "how long to wait for the claims to be bound")
	cmd.MarkFlagsMutuallyExclusive("to-task", "claim")
	return cmd
}

// restore makes every claim before it touches a ledger, since a task starts no pod while one of its
// claims waits to be restored. Interrupted, it can be run again.
func (s *session) restore(ctx context.Context, ids []string, o restoreOptions) error {
	if o.claim != "" && len(ids) > 1 {
		return errors.New("--claim names one claim, so restore one volume at a time")
	}
	snap, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	found, err := snap.findLoose(ids)
	if err != nil {
		return err
	}
	made, err := s.planClaims(ctx, snap, found, o)
	if err != nil {
		return err
	}
	for _, c := range made {
		if c.UID == "" {
			if err := s.Create(ctx, c); apierrors.IsAlreadyExists(err) {
				return fmt.Errorf("claim %s/%s exists; stop its workload and delete that claim first, or choose another name with --claim", c.Namespace, c.Name)
			} else if err != nil {
				return fmt.Errorf("making claim %s/%s: %w", c.Namespace, c.Name, err)
			}
		}
	}
	for i, l := range found {
		if err := s.reserve(ctx, l, made[i]); err != nil {
			return fmt.Errorf("%w; claim %s/%s waits for it, so run this again or delete that", err, made[i].Namespace, made[i].Name)
		}
	}
	for i, c := range made {
		err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, o.timeout, true, func(ctx context.Context) (bool, error) {
			err := s.Get(ctx, client.ObjectKeyFromObject(c), c)
			return c.Status.Phase == corev1.ClaimBound, err
		})
		if err != nil {
			return fmt.Errorf("claim %s/%s is not bound yet; the restore goes on when the agent on %s answers, and kubectl describe shows any failure: %w", c.Namespace, c.Name, found[i].node, err)
		}
		s.printf("%s is restored as claim %s/%s, under a new ID and host path\n", found[i].ID, c.Namespace, c.Name)
	}
	return nil
}

func (s *session) planClaims(ctx context.Context, snap *snapshot, found []loose, o restoreOptions) ([]*corev1.PersistentVolumeClaim, error) {
	var planned []*corev1.PersistentVolumeClaim
	names, displaces := map[string]berth.VolumeID{}, false
	for _, l := range found {
		if l.damage != "" {
			return nil, fmt.Errorf("%s: %s", l.ID, l.damage)
		}
		if s.named || l.Claim.Namespace == "" {
			l.Claim.Namespace = s.namespace
		}
		c := snap.waitingFor(l)
		if c == nil {
			c = claims.New(l.Claim.Namespace, claims.Instance{}, berth.TaskVolume{Pool: l.Pool, Size: volumes.Quantity(max(l.Bytes, 1))})
			c.Labels, c.Name = nil, cmp.Or(o.claim, l.Claim.Name)
			c.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
			if o.toTask {
				present, err := s.intoTask(ctx, snap, l, c)
				if err != nil {
					return nil, err
				}
				displaces = displaces || present
			} else if o.claim == "" && (l.Claim.Task != "" || l.Claim.Name == "") {
				c.Name = "restored-" + string(l.ID)
			}
			c.Annotations[berth.AnnotationRestoredFrom] = string(l.ID)
		}
		// Two incarnations of one volume would have different names, and only one can be its instance's.
		key := c.Namespace + "/" + c.Name
		if ref := claims.Ref(c); ref.Task != "" {
			key = fmt.Sprintf("%s/%s-%d.%s", c.Namespace, ref.Task, ref.Index, ref.Volume)
		}
		if other, taken := names[key]; taken {
			return nil, fmt.Errorf("%s and %s would both be %s; choose one", other, l.ID, key)
		}
		names[key], planned = l.ID, append(planned, c)
	}
	if displaces {
		return planned, s.confirm(o.yes, "Stop those instances and go on?")
	}
	return planned, nil
}

// waitingFor finds the claim that an interrupted restore made. Anyone can write the annotation on a
// claim of their own, so only one in the namespace that the volume is going to counts.
func (s *snapshot) waitingFor(l loose) *corev1.PersistentVolumeClaim {
	for _, c := range s.claims {
		if c.Namespace == l.Claim.Namespace && c.Annotations[berth.AnnotationRestoredFrom] == string(l.ID) && c.Spec.VolumeName == "" && c.DeletionTimestamp == nil {
			return c
		}
	}
	return nil
}

// intoTask makes a claim its instance's, and reports whether it takes the place of another.
func (s *session) intoTask(ctx context.Context, snap *snapshot, l loose, c *corev1.PersistentVolumeClaim) (displaces bool, err error) {
	was := l.Claim
	if was.Task == "" {
		return false, fmt.Errorf("%s was not a task's volume; restore it without --to-task", l.ID)
	}
	id, latest, outrun := claims.Instance{Task: was.Task, Index: was.Index, Incarnation: was.Incarnation}, was.Incarnation, false
	t, err := view.Find[berth.StatefulTask](ctx, s, was.Namespace, was.Task)
	if err != nil {
		return false, err
	}
	fate := "retained"
	if t != nil && t.Spec.Retention.WhenReplaced == berth.Delete {
		fate = "trashed, since whenReplaced is Delete"
	}
	for _, in := range cmp.Or(t, &berth.StatefulTask{}).Status.Instances {
		if in.Index == was.Index && in.State.Finished() {
			return false, fmt.Errorf("instance %d of %s has finished and never runs again; restore %s without --to-task", was.Index, was.Task, l.ID)
		} else if in.Index == was.Index {
			latest = max(latest, in.Incarnation)
		}
	}
	for _, other := range snap.claims {
		if ref := claims.Ref(other); ref.Namespace == was.Namespace && ref.Task == was.Task && ref.Index == was.Index {
			successor, _ := claims.Number(other.Annotations[berth.AnnotationSupersededBy])
			latest, outrun = max(latest, ref.Incarnation, successor), outrun || ref.Volume == was.Volume
			if ref.Volume == was.Volume && !claims.Superseded(other) && other.DeletionTimestamp == nil {
				displaces = true
				s.printf("%s takes the place of claim %s, which is %s.\n", l.ID, ref, fate)
			}
		}
	}
	if outrun {
		id.Incarnation = latest + 1
	}
	size := l.Bytes
	if l.mount {
		// What the task asked for is unknown, and it can only raise a request.
		size = bytesize.Mi
	}
	*c = *claims.New(was.Namespace, id, berth.TaskVolume{Name: was.Volume, Pool: l.Pool, Size: volumes.Quantity(size)})
	return displaces, nil
}

// reserve needs no admission: the volume's space is on the books already, and borrowed space stays borrowed.
func (s *session) reserve(ctx context.Context, l loose, c *corev1.PersistentVolumeClaim) error {
	r := berth.Reservation{
		ID: volumes.NewID(), RestoreFrom: l.ID, State: berth.Reserved, Since: metav1.Now(), Pool: l.Pool, Disk: l.Disk, Path: l.Path,
		Bytes: max(l.Bytes, 1), Revocable: l.Revocable, Claim: claims.Ref(c), ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	}
	pool, err := view.Find[berth.DiskPool](ctx, s, "", l.Pool)
	if err != nil {
		return err
	}
	if pool != nil {
		r.ReclaimPolicy = pool.Spec.ReclaimPolicy
	}
	return s.editLedger(ctx, l.node, func(inv *inventory.Inventory) error { return supplant(inv, l.ID, r) })
}

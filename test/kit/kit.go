// Package kit is what tests against a cluster share: fixtures, and waits on conditions.
package kit

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/internal/core/inventory"
)

// Scheme knows Kubernetes' kinds and Berth's.
func Scheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientscheme.AddToScheme(s))
	utilruntime.Must(berth.AddToScheme(s))
	utilruntime.Must(snapshotv1.AddToScheme(s))
	return s
}

// Kit is one test's handle on a namespace and a pool.
type Kit struct {
	Gomega
	Client client.Client
	// Cache, if set, answers the reads of waits, so that they put no load on the API server.
	Cache                       client.Reader
	Ctx                         context.Context
	Namespace, Pool, Kubeconfig string
	Patience, Poll              time.Duration
}

// Soon waits for assertions to hold.
func (k *Kit) Soon(check func(Gomega), what ...any) {
	k.EventuallyWithOffset(1, check, k.Patience, k.Poll).Should(Succeed(), what...)
}

// Must asserts that something worked.
func (k *Kit) Must(err error) { k.ExpectWithOffset(1, err).NotTo(HaveOccurred()) }

func (k *Kit) watcher() client.Reader {
	if k.Cache != nil {
		return k.Cache
	}
	return k.Client
}

// Make creates objects.
func (k *Kit) Make(objects ...client.Object) {
	for _, o := range objects {
		k.ExpectWithOffset(1, k.Client.Create(k.Ctx, o)).To(Succeed())
	}
}

// Delete deletes objects, and does not wait.
func (k *Kit) Delete(objects ...client.Object) {
	for _, o := range objects {
		err := k.Client.Delete(k.Ctx, o, client.PropagationPolicy(metav1.DeletePropagationBackground))
		k.ExpectWithOffset(1, client.IgnoreNotFound(err)).To(Succeed())
	}
}

// AwaitGone waits until those very objects no longer exist.
func (k *Kit) AwaitGone(objects ...client.Object) {
	for _, o := range objects {
		k.Soon(func(g Gomega) {
			now := o.DeepCopyObject().(client.Object)
			err := k.Client.Get(k.Ctx, client.ObjectKeyFromObject(o), now)
			g.Expect(apierrors.IsNotFound(err) || (err == nil && now.GetUID() != o.GetUID())).
				To(BeTrue(), "%T %s is still there, with finalizers %v", o, o.GetName(), now.GetFinalizers())
		})
	}
}

// Remove deletes objects and waits until they are gone.
func (k *Kit) Remove(objects ...client.Object) {
	k.Delete(objects...)
	k.AwaitGone(objects...)
}

// Await waits for an object of which the assertions hold. A name that starts with / is cluster-scoped.
func Await[T any, P interface {
	*T
	client.Object
}](k *Kit, name string, checks ...func(Gomega, P)) (object P) {
	key := client.ObjectKey{Namespace: k.Namespace, Name: name}
	if rest, clusterScoped := strings.CutPrefix(name, "/"); clusterScoped {
		key = client.ObjectKey{Name: rest}
	}
	// What the cache shows is confirmed with the API server, so a test never acts on the past.
	k.Soon(func(g Gomega) {
		for _, from := range slices.Compact([]client.Reader{k.watcher(), k.Client}) {
			object = new(T)
			g.Expect(from.Get(k.Ctx, key, object)).To(Succeed())
			for _, check := range checks {
				check(g, object)
			}
		}
	}, "waiting on %T %s", object, key)
	return object
}

// Edit changes an object as it is now.
func Edit[T any, P interface {
	*T
	client.Object
}](k *Kit, object P, change func(P)) {
	var err error
	k.Soon(func(g Gomega) {
		now := P(new(T))
		g.Expect(k.Client.Get(k.Ctx, client.ObjectKeyFromObject(object), now)).To(Succeed())
		change(now)
		err = k.Client.Update(k.Ctx, now)
		g.Expect(apierrors.IsConflict(err)).To(BeFalse())
		*object = *now
	})
	k.ExpectWithOffset(1, err).NotTo(HaveOccurred())
}

// Pod waits for a pod to be ready.
func (k *Kit) Pod(name string) *corev1.Pod {
	return Await(k, name, func(g Gomega, pod *corev1.Pod) {
		g.Expect(pod.DeletionTimestamp).To(BeNil())
		g.Expect(pod.Status.Conditions).
			To(ContainElement(And(HaveField("Type", corev1.PodReady), HaveField("Status", corev1.ConditionTrue))))
	})
}

// Claim waits for a claim to be bound.
func (k *Kit) Claim(name string) *corev1.PersistentVolumeClaim {
	return Await(
		k,
		name,
		func(g Gomega, c *corev1.PersistentVolumeClaim) { g.Expect(c.Status.Phase).To(Equal(corev1.ClaimBound)) },
	)
}

// PV is a bound claim's PersistentVolume.
func (k *Kit) PV(claim string) *corev1.PersistentVolume {
	return Await[corev1.PersistentVolume](k, "/"+k.Claim(claim).Spec.VolumeName)
}

// VolumeID is a bound claim's.
func (k *Kit) VolumeID(claim string) string { return k.PV(claim).Annotations[berth.AnnotationVolumeID] }

// Names lists the namespace's objects of a kind.
func (k *Kit) Names(list client.ObjectList) (names []string) {
	k.Must(k.Client.List(k.Ctx, list, client.InNamespace(k.Namespace)))
	k.Must(meta.EachListItem(list, func(o runtime.Object) error {
		names = append(names, o.(client.Object).GetName())
		return nil
	}))
	return names
}

// Pods names the namespace's pods.
func (k *Kit) Pods() []string { return k.Names(&corev1.PodList{}) }

// Claims names the namespace's claims.
func (k *Kit) Claims() []string { return k.Names(&corev1.PersistentVolumeClaimList{}) }

// Holdings gives the state on disk of each of the namespace's reservations and orphans, by ID.
func (k *Kit) Holdings() map[string]berth.VolumeState {
	var ledgers berth.DiskLedgerList
	k.Must(k.watcher().List(k.Ctx, &ledgers))
	states := map[string]berth.VolumeState{}
	for i := range ledgers.Items {
		inv := inventory.Of(&ledgers.Items[i])
		for _, r := range inv.Ledger.Spec.Reservations {
			if r.Claim.Namespace == k.Namespace {
				states[string(r.ID)] = inv.Report(r.ID).State
			}
		}
		for _, o := range inv.Orphans {
			if o.Claim != nil && o.Claim.Namespace == k.Namespace && o.State == berth.VolumeOrphan {
				states[string(o.ID)] = o.State
			}
		}
	}
	return states
}

// AwaitVolume waits for a volume's state. The empty state is that of one that is off the books.
func (k *Kit) AwaitVolume(id string, state berth.VolumeState) {
	k.Soon(func(g Gomega) {
		now, listed := k.Holdings()[id]
		g.Expect(now).To(Equal(state))
		g.Expect(listed).To(Equal(state != ""))
	}, "waiting on volume %s", id)
}

// AwaitDisk waits for a node's disk to match.
func (k *Kit) AwaitDisk(node, path string, matchers ...OmegaMatcher) (disk berth.DiskStatus) {
	Await(k, "/"+node, func(g Gomega, l *berth.DiskLedger) {
		g.Expect(l.Status.Disks).To(ContainElement(And(append(matchers, HaveField("Path", path))...), &disk))
	})
	return disk
}

// AwaitEvent waits for an event with a reason and some text, in a namespace.
func (k *Kit) AwaitEvent(namespace, reason, text string) {
	k.Soon(func(g Gomega) {
		var events corev1.EventList
		g.Expect(k.Client.List(k.Ctx, &events, client.InNamespace(namespace), client.MatchingFields{"reason": reason})).
			To(Succeed())
		var messages []string
		for _, e := range events.Items {
			messages = append(messages, e.Message)
		}
		g.Expect(messages).To(ContainElement(ContainSubstring(text)))
	}, "waiting for an event %s", reason)
}

// Plugin runs kubectl berth with some input, and returns all that it printed and its exit code.
func (k *Kit) Plugin(input string, args ...string) (string, int) {
	var out bytes.Buffer
	args = slices.Concat([]string{"kubectl-berth"}, args, []string{"--kubeconfig", k.Kubeconfig})
	code := cli.Main(
		k.Ctx,
		args,
		cli.Streams{In: strings.NewReader(input), Out: &out, Err: &out},
		func(*genericclioptions.ConfigFlags) []*cobra.Command { return nil },
	)
	return out.String(), code
}

// Berth runs kubectl berth in the kit's namespace, and asserts that it worked.
func (k *Kit) Berth(args ...string) string {
	out, code := k.Plugin("", append(args, "-n", k.Namespace)...)
	k.ExpectWithOffset(1, code).To(BeZero(), "%s", out)
	return out
}

// Await waits for the reason of the task's Ready condition, and returns the message.
func (t *Task) Await(reason string, checks ...func(Gomega, *berth.StatefulTask)) string {
	t.StatefulTask = Await(
		t.kit,
		t.Name,
		append([]func(Gomega, *berth.StatefulTask){func(g Gomega, now *berth.StatefulTask) {
			g.Expect(now.Status.ObservedGeneration).To(Equal(now.Generation))
			ready := meta.FindStatusCondition(now.Status.Conditions, berth.ConditionReady)
			g.Expect(ready.Reason).To(Equal(reason), "%s\n%+v", ready.Message, now.Status.Instances)
		}}, checks...)...)
	return meta.FindStatusCondition(t.Status.Conditions, berth.ConditionReady).Message
}

// AwaitInstance waits for an instance's status to match.
func (t *Task) AwaitInstance(index int32, matchers ...OmegaMatcher) (found berth.InstanceStatus) {
	t.StatefulTask = Await(t.kit, t.Name, func(g Gomega, now *berth.StatefulTask) {
		g.Expect(now.Status.ObservedGeneration).To(Equal(now.Generation))
		matches := And(append(matchers, HaveField("Index", index))...)
		g.Expect(now.Status.Instances).To(ContainElement(matches, &found), fmt.Sprintf("%+v", now.Status.Instances))
	})
	return found
}

// Is reports whether a condition was true when the task was last read.
func (t *Task) Is(condition string) bool {
	return meta.IsStatusConditionTrue(t.Status.Conditions, condition)
}

// Change edits the task's spec in the cluster.
func (t *Task) Change(changes ...func(*Spec)) *Task {
	Edit(t.kit, t.StatefulTask, func(now *berth.StatefulTask) {
		for _, change := range changes {
			change(&now.Spec)
		}
	})
	return t
}

// Existing is a handle on a task that was applied some other way.
func (k *Kit) Existing(name string) *Task { return &Task{Await[berth.StatefulTask](k, name), k} }

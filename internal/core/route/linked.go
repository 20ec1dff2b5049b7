package route

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/workloads"
)

// linked adds to some volumes all others that have to be on the same node. A pod's ephemeral volumes are
// not among them, since its successor gets new ones.
func (c *Cluster) linked(volumes []volume) []volume {
	all, home := slices.Clone(volumes), volumes[0].on
	for i := 0; i < len(all); i++ {
		goesWith := c.companionsOf(all[i])
		for _, r := range cluster.Pointers(home.Ledger.Spec.Reservations) {
			other := volume{c.Claims[r.Claim.UID], home, r}
			known := slices.ContainsFunc(all, func(v volume) bool { return v.Claim.UID == r.Claim.UID })
			if !known && other.claim != nil && r.State == berth.Committed && !r.Ephemeral && goesWith(other) {
				all = append(all, other)
			}
		}
	}
	return all
}

// companionInTheMaking finds a volume that has to be on one node with some others, and cannot move yet. Were
// they to leave it behind, their pod could run on neither node.
func (c *Cluster) companionInTheMaking(volumes []volume) *berth.Reservation {
	home := volumes[0].on
	for _, r := range home.Ledger.Spec.Reservations {
		unmade := (r.State == berth.Reserved || r.State == berth.Filling) && r.Move == nil
		// Until a populator hands a volume over, that is on the books as the populator's own claim's.
		if wanted := c.Claims[r.Populates]; wanted != nil && r.State != berth.Released {
			r.Claim, unmade = claims.Ref(wanted), true
		}
		other := volume{c.Claims[r.Claim.UID], home, &r}
		goesWith := func(v volume) bool { return c.companionsOf(v)(other) }
		if unmade && other.claim != nil && !r.Ephemeral && slices.ContainsFunc(volumes, goesWith) {
			return &r
		}
	}
	return nil
}

// companionsOf gives a test for the volumes that one pod has, or will have, together with a volume.
func (c *Cluster) companionsOf(v volume) func(volume) bool {
	pods, owners := c.Users(v.Claim), c.workloadsOf(v.Claim)
	abandoned := len(pods) == 0 && len(owners) == 0
	return func(other volume) bool {
		mounts := func(pod *corev1.Pod) bool { return claims.Uses(pod, other.Claim) }
		joins := func(w workloads.Workload) bool { return w.Joins(v.Claim, other.Claim) }
		if slices.ContainsFunc(pods, mounts) || slices.ContainsFunc(owners, joins) || sameInstance(v.claim, other.claim) {
			return true
		}
		// A StatefulSet that was deleted may be made again. A guess is safe only while it stops no pod.
		return abandoned && likeOneReplica(v.claim, other.claim) &&
			len(c.Users(other.Claim)) == 0 && len(c.workloadsOf(other.Claim)) == 0
	}
}

// workloadsOf lists those whose templates name a claim.
func (c *Cluster) workloadsOf(claim berth.ClaimRef) (found []workloads.Workload) {
	for _, w := range c.Workloads {
		if w.Mounts(claim) {
			found = append(found, w)
		}
	}
	for _, t := range c.Tasks {
		if w := workloads.OfTask(t); w.Mounts(claim) {
			found = append(found, w)
		}
	}
	return found
}

func sameInstance(a, b *corev1.PersistentVolumeClaim) bool {
	x, y := claims.Ref(a), claims.Ref(b)
	return x.Task != "" && x.Namespace == y.Namespace && x.Task == y.Task && x.Index == y.Index &&
		!claims.Superseded(a) && !claims.Superseded(b)
}

// likeOneReplica reports whether two claims look as those of a StatefulSet's replica do. They end in the pod's
// name, and have the set's selector among their labels.
func likeOneReplica(a, b *corev1.PersistentVolumeClaim) bool {
	if a.Namespace != b.Namespace || len(a.Labels) == 0 || len(b.Labels) == 0 {
		return false
	}
	if ending := replicaEnding(a.Name); ending == "" || ending != replicaEnding(b.Name) {
		return false
	}
	return equality.Semantic.DeepDerivative(a.Labels, b.Labels) || equality.Semantic.DeepDerivative(b.Labels, a.Labels)
}

// replicaEnding is the "web-0" of "data-web-0", or "" for a name of another form.
func replicaEnding(claim string) string {
	words := strings.Split(claim, "-")
	if _, numbered := claims.Number(words[len(words)-1]); !numbered || len(words) < 3 {
		return ""
	}
	return strings.Join(words[len(words)-2:], "-")
}

package model

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/diagnosis"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/snapshots"
	"berth.dev/berth/internal/core/transfer"
	"berth.dev/berth/internal/core/volumes"
)

// view reads a store as internal/kube/view reads a cache or the API server.
type view struct {
	*store
	w *world
}

func (v view) claim(name string) *claim { return v.claims.get(v.w, name) }
func (v view) pv(name string) *volume   { return v.pvs.get(v.w, name) }

func (v view) operation(name string) *berth.VolumeOperation { return v.operations.get(v.w, name) }

func (v view) machine(node string) cluster.Machine {
	v.w.reads |= machineOf(node)
	object := find(v.nodes.items, func(n *corev1.Node) bool { return n.Name == node })
	down := v.agentDown[position(node)] && !cluster.NodeLost(object)
	return cluster.Machine{Inventory: v.ledgers[position(node)], Object: object, AgentDown: down}
}

func (v view) fleet() []cluster.Machine {
	fleet := make([]cluster.Machine, 0, maxNodes)
	for i := range v.w.hosts {
		if m := v.machine(v.w.hosts[i].name); m.Inventory != nil {
			fleet = append(fleet, m)
		}
	}
	return fleet
}

func (v view) claimsByUID() map[types.UID]*claim {
	all := make(map[types.UID]*claim, len(v.claims.items))
	for _, c := range v.claims.list(v.w) {
		all[c.UID] = c
	}
	return all
}

func (v view) users(claim string) []*corev1.Pod { return usersOf(v.pods.list(v.w), claim) }

func (v view) consumer(c *claim) *corev1.Pod {
	return find(v.users(c.Name), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })
}

// locate follows a claim, which may be nil, to its disk.
func (v view) locate(c *claim) (found cluster.Volume) {
	if c == nil {
		return found
	}
	found.Claim, found.PV = c, v.pv(cmp.Or(c.Spec.VolumeName, volumes.Name(c.UID)))
	node := claims.SelectedNode(c)
	if idOf(found.PV) != "" {
		node, found.NodeName = hostOf(found.PV), hostOf(found.PV)
	}
	if node == "" {
		return found
	}
	if found.Machine = v.machine(node); found.Inventory != nil {
		found.Reservation = found.ForClaim(c.UID)
	}
	if found.Reservation != nil {
		found.NodeName = node
	}
	return found
}

func (v view) volumesOfName(name string) []*volume {
	return filter(v.pvs.list(v.w), func(pv *volume) bool { return idOf(pv) != "" && pv.Spec.ClaimRef.Name == name })
}

// sourceClaim is the claim that had a name when a copy was asked for, or nil.
func (v view) sourceClaim(name string, asked metav1.Time) *claim {
	present := v.claim(name)
	if present != nil && present.CreationTimestamp.Before(&asked) {
		return present
	}
	others := slices.DeleteFunc(v.volumesOfName(name), func(pv *volume) bool {
		return present != nil && pv.Spec.ClaimRef.UID == present.UID
	})
	return cmp.Or(transfer.ClaimWhenAsked(asked, others, v.w.now), present)
}

// claimByUID is a claim, or what its PersistentVolume remembers of it, or nil.
func (v view) claimByUID(name string, uid types.UID) *claim {
	if present := v.claim(name); present != nil && present.UID == uid {
		return present
	}
	if pv := find(v.volumesOfName(name), func(pv *volume) bool { return pv.Spec.ClaimRef.UID == uid }); pv != nil {
		return transfer.DeletedClaim(pv)
	}
	return nil
}

func (v view) contentOf(s *snapshots.Snapshot) *snapshots.Content {
	if s == nil {
		return nil
	}
	return v.contents.get(v.w, snapshots.ContentName(s))
}

func (v view) stored(snapshot string) transfer.Stored {
	s := v.snapshots.get(v.w, snapshot)
	return transfer.Stored{Name: snapshot, Snapshot: s, Content: v.contentOf(s), Fleet: v.fleet()}
}

func (v view) source(c *claim) cluster.Source {
	kind, name := claims.Source(c)
	if kind == claims.FromClaim {
		return transfer.Unchanged(c, transfer.FromClaim(c, v.locate(v.sourceClaim(name, c.CreationTimestamp))))
	}
	return transfer.Unchanged(c, transfer.FromSnapshot(v.stored(name), claims.Bytes(c)))
}

func (v view) demand(pod *corev1.Pod) *cluster.Demand {
	d := &cluster.Demand{Pod: pod, Sources: map[string]cluster.Source{}}
	for _, name := range claims.Of(pod) {
		c := v.claim(name)
		if c == nil || c.DeletionTimestamp != nil {
			d.Partial = true
			d.Refuse(berth.ReasonProvisioningFailed, "its claim is gone")
			continue
		}
		if claims.Moving(c) {
			d.Moving = name
		}
		switch found := v.locate(c); {
		case found.PV != nil:
			at, _ := volumes.Locate(found.PV)
			d.Node, d.Claims = at.Node, append(d.Claims, c)
			d.Volumes = append(d.Volumes, placement.Volume{Name: name, On: at.Disk})
		case c.Spec.VolumeName == "":
			v.addUnbound(d, found)
		}
	}
	d.AwaitMove()
	d.KeepInstant()
	return d
}

func (v view) addUnbound(d *cluster.Demand, found cluster.Volume) {
	c, pool := found.Claim, v.w.pools[poolName]
	request, err := pool.Request(c, c.Name)
	if err != nil {
		v.w.violate("the model has made a bad claim: %v", err)
	}
	if why := diagnosis.StandsForData(c, d.Pod); why != nil {
		d.Refuse(why.Reason, "%s", why.Message)
	}
	if claims.Cloned(c) && found.Reservation == nil {
		source := v.source(c)
		d.Sources[c.Name], d.Refusal, request.Near = source, cmp.Or(d.Refusal, source.Refusal), source.Near()
	}
	d.Unbound, d.Claims, d.Volumes = append(d.Unbound, c), append(d.Claims, c), append(d.Volumes, request)
}

package marks

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/kube/view"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=patch

// OnNodes are the annotations that the cluster autoscaler and Karpenter obey.
var OnNodes = []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}

func (m *marker) setupNodes() error {
	return m.Controller("nodemark", 2, time.Minute).
		For(&corev1.Node{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&berth.DiskLedger{}, &handler.EnqueueRequestForObject{}).
		Complete(marking(m, markNode))
}

// markNode keeps autoscalers from removing a node that holds volumes.
func markNode(in *view.Reading, node *corev1.Node) {
	node.Annotations = nodeAnnotations(node.Annotations, holdsData(in, node.Name))
}

// holdsData counts trash and orphans too, since they can be restored.
func holdsData(in *view.Reading, node string) bool {
	if inv := in.Inventory(node); inv != nil && (len(inv.Ledger.Spec.Reservations) > 0 || len(inv.Orphans) > 0) {
		return true
	}
	// A ledger that is being rebuilt is no sign of an empty node.
	bound := func(pv *corev1.PersistentVolume) bool { return pv.Status.Phase == corev1.VolumeBound }
	return slices.ContainsFunc(in.VolumesOn(node), bound)
}

// nodeAnnotations returns them as they should be. Berth lists the marks that it set, and touches no others.
func nodeAnnotations(annotations map[string]string, holds bool) map[string]string {
	meta := metav1.ObjectMeta{Annotations: maps.Clone(annotations)}
	before := strings.Split(annotations[berth.AnnotationMarks], ",")
	var own []string
	for _, key := range OnNodes {
		value, present := annotations[key]
		switch ours := slices.Contains(before, key) && value == "true"; {
		case holds && (ours || !present):
			own = append(own, key)
			metav1.SetMetaDataAnnotation(&meta, key, "true")
		case ours:
			delete(meta.Annotations, key)
		}
	}
	delete(meta.Annotations, berth.AnnotationMarks)
	if len(own) > 0 {
		metav1.SetMetaDataAnnotation(&meta, berth.AnnotationMarks, strings.Join(own, ","))
	}
	return meta.Annotations
}

package claims

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	berth "berth.dev/berth/api/v1alpha1"
)

// reservedKey matches the keys by which Berth and Kubernetes decide a claim's volume.
var reservedKey = regexp.MustCompile(`^(([^/]*\.)?berth\.dev|(pv|volume|volume\.[a-z]+)\.kubernetes\.io)/`)

// CheckMetadata says what is wrong with a task volume's claimMetadata.
func CheckMetadata(m berth.ClaimMetadata) error {
	for _, values := range []map[string]string{m.Labels, m.Annotations} {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if reservedKey.MatchString(key) {
				return fmt.Errorf("claimMetadata has the key %.100q, which is Berth's or Kubernetes' own; remove it", key)
			}
			if len(values[key]) > maxAnnotation {
				return fmt.Errorf("claimMetadata has a value of over %d characters for %.100q", maxAnnotation, key)
			}
		}
	}
	path := field.NewPath("claimMetadata")
	faults := slices.Concat(metavalidation.ValidateLabels(m.Labels, path.Child("labels")),
		apivalidation.ValidateAnnotations(m.Annotations, path.Child("annotations")))
	if len(faults) > 0 {
		// The same fault each time, although they come from maps.
		return slices.MinFunc(faults, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
	}
	return nil
}

// HasMetadata reports whether a claim has all that AddMetadata would give it.
func HasMetadata(c *corev1.PersistentVolumeClaim, m berth.ClaimMetadata) bool {
	return contains(c.Labels, m.Labels) && contains(c.Annotations, m.Annotations)
}

func contains(all, some map[string]string) bool {
	for key, want := range some {
		if value, has := all[key]; (!has || value != want) && !Tracking(key) {
			return false
		}
	}
	return true
}

// AddMetadata gives a claim a claimMetadata, but for the marks by which a tool would prune it.
func AddMetadata(c *corev1.PersistentVolumeClaim, m berth.ClaimMetadata) {
	for key, value := range Untracked(m.Labels) {
		metav1.SetMetaDataLabel(&c.ObjectMeta, key, value)
	}
	for key, value := range Untracked(m.Annotations) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, key, value)
	}
}

// trackingKeys are the labels and annotations by which a GitOps tool takes an object for its own. It finds no
// such object in its manifests, and deletes it. Helm's are not among them: it deletes only what it has applied.
var trackingKeys = []string{
	"app.kubernetes.io/instance", // Argo CD
	"argocd.argoproj.io/instance",
	"argocd.argoproj.io/tracking-id",
	"argocd.argoproj.io/installation-id",
	"kustomize.toolkit.fluxcd.io/name", // Flux
	"kustomize.toolkit.fluxcd.io/namespace",
	"applyset.kubernetes.io/part-of", // kubectl apply --prune
	"config.k8s.io/owning-inventory", // kpt and Config Sync
	"kapp.k14s.io/app",               // kapp
	"objectset.rio.cattle.io/hash",   // Fleet
}

// Tracking reports whether a key is one by which a GitOps tool prunes.
func Tracking(key string) bool { return slices.Contains(trackingKeys, key) }

// Untracked copies labels or annotations without those.
func Untracked(values map[string]string) map[string]string {
	return without(values, Tracking)
}

// without copies a map but for some keys. It returns nil if nothing is left.
func without(values map[string]string, drop func(key string) bool) map[string]string {
	rest := maps.Clone(values)
	maps.DeleteFunc(rest, func(key, _ string) bool { return drop(key) })
	if len(rest) == 0 {
		return nil
	}
	return rest
}

// WithoutCommonTracking copies an object's labels without the tracking labels that it has from the manager's
// common ones. Any other is its owner's choice.
func WithoutCommonTracking(labels, common map[string]string) map[string]string {
	return without(labels, func(key string) bool {
		value, isCommon := common[key]
		return isCommon && value == labels[key] && Tracking(key)
	})
}

// Untrack takes off a claim the tracking marks that an earlier release gave it.
func Untrack(c *corev1.PersistentVolumeClaim, common map[string]string) {
	switch {
	case c.Labels[berth.LabelTaskUID] != "":
		// A task made it, so it is in no manifest, and its marks may be from claimMetadata too.
		c.Labels, c.Annotations = Untracked(c.Labels), Untracked(c.Annotations)
	case c.Annotations[berth.AnnotationRestoredFrom] != "", Ref(c).Task != "":
		c.Labels = WithoutCommonTracking(c.Labels, common)
	}
}

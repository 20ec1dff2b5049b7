package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

// classDefaults gives the claim's annotation for which each parameter is the default.
var classDefaults = map[string]string{
	berth.ParameterTypes:       berth.AnnotationTypes,
	berth.ParameterMaxDiskSize: berth.AnnotationMaxDiskSize,
	berth.ParameterPathMatch:   berth.AnnotationPathMatch,
	berth.ParameterPathExclude: berth.AnnotationPathExclude,
}

// PoolOfClass names the pool that a class draws on. The class that Berth keeps for a pool has no parameters.
func PoolOfClass(class *storagev1.StorageClass) string {
	return cmp.Or(class.Parameters[berth.ParameterPool], class.Name)
}

// Handmade reports whether a class, which may be nil, is an administrator's to keep.
func Handmade(class *storagev1.StorageClass) bool {
	return class != nil && class.Parameters[berth.ParameterPool] != ""
}

// Retains reports whether a class, which may be nil, is handmade and has the reclaim policy Retain.
func Retains(class *storagev1.StorageClass) bool {
	return Handmade(class) && ptr.Deref(class.ReclaimPolicy, "") == corev1.PersistentVolumeReclaimRetain
}

// BindsAtOnce reports whether a class, which may be nil, binds its claims without waiting for the scheduler.
func BindsAtOnce(class *storagev1.StorageClass) bool {
	return class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingImmediate
}

// CheckClass says what Berth cannot honour in a class.
func CheckClass(class *storagev1.StorageClass) error {
	if len(class.MountOptions) > 0 {
		return fmt.Errorf("StorageClass %q has mountOptions, and a volume is a directory of a disk that is mounted "+
			"already; remove them, and set them where the disk is mounted", class.Name)
	}
	known := append(slices.Sorted(maps.Keys(classDefaults)), berth.ParameterDiskSelector, berth.ParameterPool)
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		if !slices.Contains(known, key) {
			return fmt.Errorf("StorageClass %q has the unknown parameter %q; the parameters are %s",
				class.Name, key, strings.Join(known, ", "))
		}
	}
	return nil
}

// WithClassDefaults returns a claim as if it stated each of its class's disk requirements that it is silent on.
func WithClassDefaults(
	c *corev1.PersistentVolumeClaim, class *storagev1.StorageClass,
) (*corev1.PersistentVolumeClaim, error) {
	if class == nil || len(class.Parameters) == 0 {
		return c, nil
	}
	c = c.DeepCopy()
	for parameter, annotation := range classDefaults {
		if value := class.Parameters[parameter]; value != "" && !metav1.HasAnnotation(c.ObjectMeta, annotation) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, annotation, value)
		}
	}
	var err error
	silent := c.Spec.Selector == nil || equality.Semantic.DeepEqual(c.Spec.Selector, claims.AnyDisk())
	if text := class.Parameters[berth.ParameterDiskSelector]; text != "" && silent {
		c.Spec.Selector, err = metav1.ParseToLabelSelector(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", berth.ParameterDiskSelector, err)
	}
	return c, nil
}

// ClassAllows reports whether a class, which may be nil, lets its volumes be on a node with these labels.
func ClassAllows(class *storagev1.StorageClass, nodeLabels map[string]string) bool {
	if class == nil || len(class.AllowedTopologies) == 0 {
		return true
	}
	unmet := func(need corev1.TopologySelectorLabelRequirement) bool {
		value, labelled := nodeLabels[need.Key]
		return !labelled || !slices.Contains(need.Values, value)
	}
	return slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return len(term.MatchLabelExpressions) > 0 && !slices.ContainsFunc(term.MatchLabelExpressions, unmet)
	})
}

// Package claims reads and writes what a PersistentVolumeClaim says to Berth: the disk that it
// needs, and the instance that it belongs to.
package claims

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/placement"
	"berth.dev/berth/internal/core/pools"
)

const (
	maxRegex = 256
	maxBytes = 17 * bytesize.Pi
)

// The annotations under berth.dev/ that a claim may have.
var (
	forDisks = []string{
		berth.AnnotationTypes, berth.AnnotationMaxDiskSize, berth.AnnotationPathMatch, berth.AnnotationPathExclude,
		berth.AnnotationSeparateFrom, berth.AnnotationRevocable,
	}
)

// Pool is the name of the claim's StorageClass.
func Pool(c *corev1.PersistentVolumeClaim) string { return volume.GetPersistentVolumeClaimClass(c) }

// SelectedNode is the node that the scheduler chose for the claim, if any.
func SelectedNode(c *corev1.PersistentVolumeClaim) string {
	return c.Annotations[volume.AnnSelectedNode]
}

// Bytes is the size that the claim asks for. It never overflows, however large the quantity.
func Bytes(c *corev1.PersistentVolumeClaim) int64 { return clamp(*c.Spec.Resources.Requests.Storage()) }

func clamp(q resource.Quantity) int64 {
	if q = q.DeepCopy(); q.CmpInt64(maxBytes) > 0 {
		return maxBytes
	}
	return q.Value()
}

// SeparateFrom lists the pod's volumes that the claim may not share a filesystem with.
func SeparateFrom(c *corev1.PersistentVolumeClaim) []string {
	return list(c.Annotations[berth.AnnotationSeparateFrom])
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

// Request reads what a claim needs. The name is that of the pod's volume.
func Request(c *corev1.PersistentVolumeClaim, name string, pool *berth.DiskPool) (v placement.Volume, err error) {
	v = placement.Volume{Name: name, Pool: pool.Name, Bytes: Bytes(c), SeparateFrom: SeparateFrom(c)}
	if err := supported(c); err != nil {
		return v, err
	}
	if c.Spec.Selector != nil {
		if v.Selector, err = pools.Selector(c.Spec.Selector); err != nil {
			return v, err
		}
	}
	if v.Types, err = diskTypes(c, pool); err != nil {
		return v, err
	}
	if v.Match, err = wholePath(c, berth.AnnotationPathMatch); err != nil {
		return v, err
	}
	if v.Exclude, err = wholePath(c, berth.AnnotationPathExclude); err != nil {
		return v, err
	}
	if v.MaxDiskBytes, err = maxDiskSize(c, &v); err != nil {
		return v, err
	}
	switch text := c.Annotations[berth.AnnotationRevocable]; {
	case text == "true" && slices.Contains(v.Types, berth.DiskMount):
		return v, errors.New("a Mount disk is never lent, so a revocable volume must be of type Root or Path")
	case text != "" && text != "true" && text != "false":
		return v, fmt.Errorf("%s is %q; write \"true\" or \"false\"", berth.AnnotationRevocable, text)
	default:
		v.Revocable = text == "true"
		return v, nil
	}
}

func supported(c *corev1.PersistentVolumeClaim) error {
	switch {
	case ptr.Deref(c.Spec.VolumeMode, corev1.PersistentVolumeFilesystem) != corev1.PersistentVolumeFilesystem:
		return errors.New("a volume is a directory, not a block device; write volumeMode: Filesystem")
	case slices.Contains(c.Spec.AccessModes, corev1.ReadWriteMany), slices.Contains(c.Spec.AccessModes, corev1.ReadOnlyMany):
		return errors.New("a local volume is on one node; write accessModes ReadWriteOnce or ReadWriteOncePod")
	case c.Spec.DataSource != nil, c.Spec.DataSourceRef != nil:
		return errors.New("a volume cannot be filled from a dataSource, and would start empty; remove it")
	case ptr.Deref(c.Spec.VolumeAttributesClassName, "") != "":
		return errors.New("a volume has no attributes class; remove volumeAttributesClassName")
	}
	for _, key := range slices.Sorted(maps.Keys(c.Annotations)) {
		if strings.HasPrefix(key, "berth.dev/") && !slices.Contains(forDisks, key) && !slices.Contains(forTasks, key) {
			return fmt.Errorf("annotation %s is unknown; those for disks are %s", key, strings.Join(forDisks, ", "))
		}
	}
	return nil
}

func diskTypes(c *corev1.PersistentVolumeClaim, pool *berth.DiskPool) ([]berth.DiskType, error) {
	var types []berth.DiskType
	for _, word := range list(c.Annotations[berth.AnnotationTypes]) {
		t := berth.DiskType(word)
		if t != berth.DiskRoot && t != berth.DiskPath && t != berth.DiskMount {
			return nil, fmt.Errorf("%s has %q; write Root, Path or Mount, separated by commas", berth.AnnotationTypes, word)
		}
		types = append(types, t)
	}
	if len(types) == 0 {
		return pools.DefaultTypes(pool), nil
	}
	return types, nil
}

func wholePath(c *corev1.PersistentVolumeClaim, key string) (*regexp.Regexp, error) {
	text := c.Annotations[key]
	if text == "" {
		return nil, nil
	}
	if len(text) > maxRegex {
		return nil, fmt.Errorf("%s is longer than %d characters", key, maxRegex)
	}
	// Compiled alone first, so that a stray parenthesis cannot slip out of the anchors.
	expr, err := regexp.Compile(text)
	if err == nil {
		expr, err = regexp.Compile(`^(?:` + text + `)$`)
	}
	if err != nil {
		return nil, fmt.Errorf("the path expression %q is not valid RE2: %w", text, err)
	}
	return expr, nil
}

func maxDiskSize(c *corev1.PersistentVolumeClaim, v *placement.Volume) (int64, error) {
	text, set := c.Annotations[berth.AnnotationMaxDiskSize]
	if !set {
		return 0, nil
	}
	// An exponent such as 1e999999999 would take the parser minutes.
	q, err := resource.Quantity{}, errors.New("no unit")
	if sizeWithUnit.MatchString(text) {
		q, err = resource.ParseQuantity(text)
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is %q; write a size with a unit, such as 1Ti", berth.AnnotationMaxDiskSize, text)
	case !slices.Contains(v.Types, berth.DiskMount):
		return 0, fmt.Errorf("%s is for Mount disks; set %s to Mount, or remove it", berth.AnnotationMaxDiskSize, berth.AnnotationTypes)
	case clamp(q) < v.Bytes:
		return 0, fmt.Errorf("%s is %s, below the %s asked for", berth.AnnotationMaxDiskSize, text, bytesize.Up(v.Bytes))
	}
	return clamp(q), nil
}

var sizeWithUnit = regexp.MustCompile(`^[0-9.]{1,24}([KMGTP]i|[kMGTP])$`)

// SameRequest reports whether two claims ask for the same.
func SameRequest(a, b *corev1.PersistentVolumeClaim) bool {
	return Pool(a) == Pool(b) && Bytes(a) == Bytes(b) && equality.Semantic.DeepEqual(a.Spec.Selector, b.Spec.Selector) &&
		!slices.ContainsFunc(forDisks, func(key string) bool { return a.Annotations[key] != b.Annotations[key] })
}

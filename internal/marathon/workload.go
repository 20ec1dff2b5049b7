package marathon

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	berth "berth.dev/berth/api/v1alpha1"
)

const nameLabel = "app.kubernetes.io/name"

// workload is one app or pod on its way to a manifest.
type workload struct {
	id, name string
	options  Options
	spec     berth.StatefulTaskSpec
	notes    []string
	problems []error
	nextPort whole
}

func newWorkload(id string, o Options) *workload {
	w := &workload{id: id, name: dnsLabel(id), options: o, nextPort: firstDynamicPort}
	if w.name != "" && w.name[0] <= '9' {
		w.name = "app-" + w.name
	}
	if w.name == "" || len(w.name) > 59 {
		w.invalid("its id must give a name of 1 to 59 letters, digits and hyphens")
	}
	w.spec.Template.Labels = map[string]string{nameLabel: w.name}
	return w
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

func dnsLabel(text string) string {
	return strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(text), "-"), "-")
}

func (w *workload) note(format string, args ...any) {
	w.notes = append(w.notes, w.id+": "+fmt.Sprintf(format, args...))
}

// invalid records what Marathon itself would refuse, or what cannot become a valid manifest.
func (w *workload) invalid(format string, args ...any) {
	w.problems = append(w.problems, fmt.Errorf("%s: %s", w.id, fmt.Sprintf(format, args...)))
}

func (w *workload) pod() *corev1.PodSpec { return &w.spec.Template.Spec }
func (w *workload) resident() bool       { return len(w.spec.Volumes) > 0 }

// scheduling carries over what apps and pods share. It comes after the volumes.
func (w *workload) scheduling(instances *number, strategy *upgrade, roles []string, unreachable json.RawMessage) {
	n := float64(ptr.Deref(instances, 1))
	if n < 0 || n > berth.MaxReplicas || n != math.Trunc(n) {
		w.invalid("instances must be a whole number from 0 to %d", berth.MaxReplicas)
	}
	w.spec.Replicas = ptr.To(int32(n))
	if strategy == nil {
		strategy = &upgrade{}
	}
	health := float64(ptr.Deref(strategy.MinimumHealth, 0.5))
	if health < 0 || health > 1 {
		w.invalid("minimumHealthCapacity must be from 0 to 1")
	}
	// The small term keeps 10 × 0.7 from being rounded up to 8.
	w.spec.MaxUnavailable = max(1, int32(n-math.Ceil(n*health-1e-9)))
	otherRoles := slices.ContainsFunc(roles, func(role string) bool { return role != "*" })
	switch {
	case w.resident() && strategy.OverCapacity != 0:
		w.invalid("maximumOverCapacity is %v, and must be 0 with persistent volumes", strategy.OverCapacity)
	case strategy.OverCapacity != 0 && strategy.OverCapacity != 1:
		w.note("maximumOverCapacity is not carried over")
	}
	switch {
	case w.resident() && otherRoles:
		w.invalid(`acceptedResourceRoles is %q, and must be ["*"] with persistent volumes`, roles)
	case otherRoles:
		w.note("acceptedResourceRoles is not carried over")
	}
	asDefault := saysNothing("unreachableStrategy", unreachable)
	if w.resident() {
		asDefault = string(unreachable) == `"disabled"` || string(unreachable) == "null"
	}
	if len(unreachable) > 0 && !asDefault {
		w.note("unreachableStrategy is not carried over")
	}
	if !w.resident() {
		w.note("it has no persistent volume, so it becomes a Deployment")
	}
}

func (w *workload) residency(r *residency) {
	switch {
	case r == nil:
	case !w.resident():
		w.note("residency is not carried over")
	case r.Behavior == "RELAUNCH_AFTER_TIMEOUT":
		// No release of Marathon acted on it, so no user has seen it give up data.
		w.note("RELAUNCH_AFTER_TIMEOUT is not carried over: Marathon only stored it, and waited for the data. " +
			"To give a lost instance fresh volumes, set residency.onLoss: Replace")
	case r.Behavior != "" && r.Behavior != "WAIT_FOREVER":
		w.invalid("taskLostBehavior %q is neither WAIT_FOREVER nor RELAUNCH_AFTER_TIMEOUT", r.Behavior)
	case ptr.Deref(r.Timeout, 3600) != 3600:
		w.note("residency.relaunchEscalationTimeoutSeconds is not carried over: the instance waits for its data")
	}
}

func (w *workload) labels(labels map[string]string) {
	template := &w.spec.Template
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch {
		case len(validation.IsQualifiedName(key)) > 0 || key == nameLabel:
			w.note("labels.%s is not carried over: Kubernetes cannot take that key", key)
		case len(validation.IsValidLabelValue(labels[key])) > 0:
			metav1.SetMetaDataAnnotation(&template.ObjectMeta, key, labels[key])
		default:
			template.Labels[key] = labels[key]
		}
	}
}

func (w *workload) user(c *corev1.Container, name string) {
	if name == "root" {
		name = "0"
	}
	if uid, err := strconv.ParseUint(name, 10, 31); err == nil {
		c.SecurityContext = &corev1.SecurityContext{RunAsUser: ptr.To(int64(uid))}
	} else if name != "" {
		w.note("user %q is not carried over: set securityContext.runAsUser to its number", name)
	}
}

// manifest is an object with no status.
type manifest[Spec berth.StatefulTaskSpec | appsv1.DeploymentSpec] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            Spec              `json:"spec"`
}

func (w *workload) manifest() (json.RawMessage, error) {
	meta := metav1.ObjectMeta{Name: w.name, Namespace: w.options.Namespace}
	if w.resident() {
		kind := metav1.TypeMeta{APIVersion: berth.GroupVersion.String(), Kind: "StatefulTask"}
		return json.Marshal(manifest[berth.StatefulTaskSpec]{kind, meta, w.spec})
	}
	kind := metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}
	rolling := &appsv1.RollingUpdateDeployment{MaxUnavailable: ptr.To(intstr.FromInt32(w.spec.MaxUnavailable))}
	return json.Marshal(manifest[appsv1.DeploymentSpec]{kind, meta, appsv1.DeploymentSpec{
		Replicas: w.spec.Replicas,
		Template: w.spec.Template,
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: w.name}},
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: rolling},
	}})
}

// Manifests returns all that was added, as YAML documents or as a JSON List.
func (c *Converter) Manifests(asJSON bool) (text []byte, err error) {
	list := struct {
		metav1.TypeMeta `json:",inline"`
		Items           []json.RawMessage `json:"items"`
	}{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	for _, w := range c.workloads {
		item, err := w.manifest()
		if err != nil {
			return nil, err
		}
		document, err := yaml.JSONToYAML(item)
		if err != nil {
			return nil, err
		}
		list.Items, text = append(list.Items, item), append(append(text, "---\n"...), document...)
	}
	if asJSON {
		text, err = json.MarshalIndent(list, "", "  ")
		text = append(text, '\n')
	}
	return text, err
}

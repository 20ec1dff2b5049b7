package marathon

import (
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	berth "berth.dev/berth/api/v1alpha1"
)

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

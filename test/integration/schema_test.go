package integration

import (
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

type crdSchema = apiextensionsv1.JSONSchemaProps

// The steps of a path that go into a list and into a map.
const (
	firstItem = "[0]"
	mapKey    = "cpu"
)

// numericField is a field of a task that holds a number, a quantity or a port.
type numericField struct {
	path   []string
	schema crdSchema
}

func (f numericField) String() string {
	return strings.ReplaceAll(strings.Join(f.path, "."), "."+firstItem, firstItem)
}

// kind is int32, int64, quantity or port.
func (f numericField) kind() string {
	switch {
	case !f.schema.XIntOrString:
		return f.schema.Format
	case f.schema.Pattern != "":
		return "quantity"
	default:
		return "port"
	}
}

func taskCRD() apiextensionsv1.CustomResourceDefinition { return crdOf("statefultasks") }

// crdOf is one of Berth's CRDs as the cluster has it.
func crdOf(plural string) (crd apiextensionsv1.CustomResourceDefinition) {
	text, err := cluster.Kubectl("", "get", "crd", plural+".berth.dev", "-o", "json")
	w.Must(err)
	w.Must(yaml.Unmarshal([]byte(text), &crd))
	return crd
}

func taskSchema() crdSchema { return *taskCRD().Spec.Versions[0].Schema.OpenAPIV3Schema }

func numericFields(s crdSchema, path ...string) (fields []numericField) {
	below := func(step string, child crdSchema) {
		fields = append(fields, numericFields(child, append(slices.Clone(path), step)...)...)
	}
	switch {
	case s.Type == "integer" || s.XIntOrString:
		return []numericField{{path, s}}
	case s.Items != nil:
		below(firstItem, *s.Items.Schema)
	case s.AdditionalProperties != nil:
		below(mapKey, *s.AdditionalProperties.Schema)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		below(name, s.Properties[name])
	}
	return fields
}

// setField puts a value at a path in parsed JSON, and makes what the schema requires on the way.
func setField(parent any, s crdSchema, path []string, value any) any {
	if len(path) == 0 {
		return value
	}
	if parent == nil {
		parent = leastValue(s)
	}
	if list, isList := parent.([]any); isList {
		list[0] = setField(list[0], *s.Items.Schema, path[1:], value)
		return list
	}
	child, known := s.Properties[path[0]]
	if !known {
		child = *s.AdditionalProperties.Schema
	}
	object := parent.(map[string]any)
	object[path[0]] = setField(object[path[0]], child, path[1:], value)
	return object
}

func leastValue(s crdSchema) any {
	switch s.Type {
	case "array":
		return []any{leastValue(*s.Items.Schema)}
	case "object":
		object := map[string]any{}
		for _, name := range s.Required {
			object[name] = leastValue(s.Properties[name])
		}
		return object
	case "string":
		return "a"
	default:
		return int64(1)
	}
}

// rawTask parses a manifest without Berth's types, which cannot hold what these specs need.
func rawTask(manifest string) *unstructured.Unstructured {
	task := &unstructured.Unstructured{}
	w.Must(yaml.Unmarshal([]byte(manifest), task))
	task.SetNamespace(w.Namespace)
	return task
}

package main

import (
	"cmp"
	"math"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
)

type schema = apiextensionsv1.JSONSchemaProps

// A schema's limits are floating-point numbers, in which the true limits of an int64 cannot be written.
const maxInt64 = 9e18

// timePattern is what Go parses. The format date-time also allows lower case and any offset.
const timePattern = `^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`

// below calls visit on each schema under s, and keeps what it changes.
func below(s *schema, visit func(*schema)) {
	descend := func(child *schema) {
		visit(child)
		below(child, visit)
	}
	for name, property := range s.Properties {
		descend(&property)
		s.Properties[name] = property
	}
	if s.Items != nil {
		descend(s.Items.Schema)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		descend(s.AdditionalProperties.Schema)
	}
}

// bound keeps the API server from storing a value that Go cannot decode: formats such as int32 are
// not enforced. It adds no CEL rule, so it takes nothing from the budget for those. The API server
// checks only what an update changes, so objects from before a bound can still be changed and deleted.
func bound(s *schema) {
	switch {
	case s.XIntOrString && s.Pattern != "":
		s.Pattern = berth.QuantityPattern
		s.MaxLength = cmp.Or(s.MaxLength, ptr.To[int64](berth.MaxQuantityLength))
		limit(s, -maxInt64, maxInt64)
	case s.XIntOrString, s.Format == "int32":
		limit(s, math.MinInt32, math.MaxInt32)
	case s.Type == "integer":
		limit(s, -maxInt64, maxInt64)
	case s.Format == "date-time":
		s.Pattern = timePattern
	}
}

func limit(s *schema, least, most float64) {
	s.Minimum = cmp.Or(s.Minimum, &least)
	s.Maximum = cmp.Or(s.Maximum, &most)
}

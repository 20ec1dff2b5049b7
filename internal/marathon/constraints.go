package marathon

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
)

var wellKnown = map[word]string{
	"hostname":  corev1.LabelHostname,
	"@hostname": corev1.LabelHostname,
	"@zone":     corev1.LabelTopologyZone,
	"@region":   corev1.LabelTopologyRegion,
}

// alternatives matches an expression that only lists values. A bare dot is read as the dot that was meant.
var alternatives = regexp.MustCompile(`^([\w.-]|\\\.)+(\|([\w.-]|\\\.)+)*$`)

// constraint carries over one placement constraint. An agent's attribute becomes the node label of that name.
func (w *workload) constraint(c []word) {
	if len(c) < 2 || len(c) > 3 {
		w.invalid("constraint %q must be a field, an operator and perhaps a value", c)
		return
	}
	key, value := cmp.Or(wellKnown[c[0]], string(c[0])), ""
	if len(c) == 3 {
		value = string(c[2])
	}
	carried := len(validation.IsQualifiedName(key)) == 0
	self := &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: w.name}}
	switch c[1] {
	case "UNIQUE":
		carried = carried && w.spread(key, 1, self)
	case "MAX_PER":
		most, err := strconv.ParseInt(value, 10, 31)
		if err != nil || most < 1 {
			w.invalid("constraint %q needs a number above zero", c)
		}
		carried = carried && w.spread(key, int32(most), self)
	case "GROUP_BY":
		even := corev1.TopologySpreadConstraint{
			TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: self,
		}
		sameKey := func(t corev1.TopologySpreadConstraint) bool { return t.TopologyKey == key }
		if carried && !slices.ContainsFunc(w.pod().TopologySpreadConstraints, sameKey) {
			w.pod().TopologySpreadConstraints = append(w.pod().TopologySpreadConstraints, even)
		}
		if carried && value != "" {
			w.note("the number in constraint %q is not carried over", c)
		}
	case "CLUSTER", "IS":
		carried = carried && value != "" && w.require(key, corev1.NodeSelectorOpIn, []string{value})
	case "LIKE", "UNLIKE":
		operator := map[word]corev1.NodeSelectorOperator{
			"LIKE":   corev1.NodeSelectorOpIn,
			"UNLIKE": corev1.NodeSelectorOpNotIn,
		}[c[1]]
		if strings.HasPrefix(value, "(") && strings.HasSuffix(value, ")") {
			value = value[1 : len(value)-1]
		}
		choices := strings.Split(strings.ReplaceAll(value, `\`, ""), "|")
		carried = carried && alternatives.MatchString(value) && w.require(key, operator, choices)
	default:
		w.invalid("constraint %q has an unknown operator", c)
	}
	if !carried {
		w.note("constraint %q is not carried over: write it as a node selector or affinity", c)
	}
}

func (w *workload) spread(key string, most int32, self *metav1.LabelSelector) bool {
	switch i := slices.IndexFunc(w.spec.Spread, func(s berth.SpreadRule) bool { return s.TopologyKey == key }); {
	case w.resident() && i >= 0:
		w.spec.Spread[i].Max = min(w.spec.Spread[i].Max, most)
	case w.resident() && len(w.spec.Spread) < 8:
		w.spec.Spread = append(w.spec.Spread, berth.SpreadRule{TopologyKey: key, Max: most})
	case !w.resident() && most == 1:
		affinity := cmp.Or(w.pod().Affinity, &corev1.Affinity{})
		affinity.PodAntiAffinity = cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
		terms := &affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: self})
		w.pod().Affinity = affinity
	default:
		return false
	}
	return true
}

func (w *workload) require(key string, operator corev1.NodeSelectorOperator, values []string) bool {
	if slices.ContainsFunc(values, func(v string) bool { return len(validation.IsValidLabelValue(v)) > 0 }) {
		return false
	}
	requirement := corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: values}
	cluster.RequireNodes(w.pod(), corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}})
	return true
}

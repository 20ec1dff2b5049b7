package marks

import (
	"maps"
	"testing"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestOnlyBerthsOwnMarksOnANodeComeAndGo(t *testing.T) {
	type set = map[string]string
	first, second := OnNodes[0], OnNodes[1]
	both := set{first: "true", second: "true", berth.AnnotationMarks: first + "," + second}
	shared := set{first: "true", second: "true", berth.AnnotationMarks: second}
	for name, c := range map[string]struct {
		before set
		holds  bool
		want   set
	}{
		"the first volume":            {nil, true, both},
		"at rest":                     {both, true, both},
		"the last volume goes":        {both, false, nil},
		"another's mark is not taken": {set{first: "true"}, true, shared},
		"another's mark stays":        {shared, false, set{first: "true"}},
		"a mark that was overruled":   {set{first: "false", berth.AnnotationMarks: first}, false, set{first: "false"}},
	} {
		before := maps.Clone(c.before)
		got := nodeAnnotations(c.before, c.holds)
		if !maps.Equal(got, c.want) || !maps.Equal(before, c.before) {
			t.Errorf("%s: got %v from %v, want %v", name, got, c.before, c.want)
		}
	}
}

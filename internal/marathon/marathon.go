// Package marathon turns Marathon's JSON into StatefulTasks.
package marathon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"
)

const (
	maxDepth = 32
	// maxUnknown is where the decoder stops listing unknown fields.
	maxUnknown = 100
)

// Options are what Marathon's JSON does not say.
type Options struct{ Pool, Image, Namespace string }

// Converter collects definitions from one or more files.
type Converter struct {
	// Notes name all that was not carried over.
	Notes []string

	options   Options
	workloads []*workload
	problems  []error
}

// New returns an empty converter.
func New(o Options) (*Converter, error) {
	if len(validation.IsDNS1123Subdomain(o.Pool)) > 0 || len(o.Pool) > 63 {
		return nil, fmt.Errorf("%q cannot be a DiskPool's name", o.Pool)
	}
	return &Converter{options: o}, nil
}

// Add reads an app, pod or group, a list of them, or what Marathon's API returns for any of those.
func (c *Converter) Add(text []byte) error {
	c.problems = nil
	before := len(c.workloads)
	for documents := json.NewDecoder(bytes.NewReader(text)); ; {
		var document json.RawMessage
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return syntaxError(text, err)
		}
		c.walk(document, "/", 0)
	}
	if len(c.problems) == 0 && len(c.workloads) == before {
		return errors.New("it holds no Marathon app or pod")
	}
	return errors.Join(c.problems...)
}

func syntaxError(text []byte, err error) error {
	offset := int64(len(text))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = min(syntax.Offset, offset)
	}
	return fmt.Errorf("line %d is not valid JSON: %w", 1+bytes.Count(text[:offset], []byte("\n")), err)
}

// inJSONTerms keeps Go's types out of a decoding error.
func inJSONTerms(err error) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err.Error()
	}
	want := map[reflect.Kind]string{
		reflect.String: "a string", reflect.Bool: "true or false", reflect.Float64: "a number",
		reflect.Slice: "a list", reflect.Map: "an object", reflect.Struct: "an object",
	}[mismatch.Type.Kind()]
	want = cmp.Or(want, "a whole number")
	return fmt.Sprintf("%s must be %s, not this %.40s", mismatch.Field, want, mismatch.Value)
}

func (c *Converter) walk(document json.RawMessage, group string, depth int) {
	var list []json.RawMessage
	var fields map[string]json.RawMessage
	has := func(key string) bool { return fields[key] != nil }
	switch {
	case depth > maxDepth:
		c.problems = append(c.problems, fmt.Errorf("lists and groups are nested more than %d deep", maxDepth))
	case json.Unmarshal(document, &list) == nil:
		for _, item := range list {
			c.walk(item, group, depth+1)
		}
	case json.Unmarshal(document, &fields) != nil:
		c.problems = append(c.problems, fmt.Errorf("found %.20s where an app, pod or group belongs", document))
	case has("apiVersion") && has("kind"):
		c.problems = append(c.problems, errors.New("this is a Kubernetes manifest, not Marathon's JSON"))
	case has("app") || has("apps") || has("groups") || has("pods") || has("spec"):
		c.walkGroup(document, fields, group, depth)
	case has("containers"):
		convert(c, document, idOf(fields, group), (*workload).fromPod)
	default:
		convert(c, document, idOf(fields, group), (*workload).fromApp)
	}
}

// idOf resolves an ID, which may be relative to its group. It is empty if there is none.
func idOf(fields map[string]json.RawMessage, group string) string {
	var id string
	if json.Unmarshal(fields["id"], &id) != nil || id == "" {
		return ""
	}
	if path.IsAbs(id) {
		return path.Clean(id)
	}
	return path.Join(group, id)
}

func (c *Converter) walkGroup(document json.RawMessage, fields map[string]json.RawMessage, group string, depth int) {
	group = cmp.Or(idOf(fields, group), group)
	twice, _ := strictjson.UnmarshalStrict(document, &map[string]json.RawMessage{}, strictjson.DisallowDuplicateFields)
	if len(twice) > 0 {
		c.problems = append(c.problems, fmt.Errorf("%s: %w", group, twice[0]))
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch key {
		case "app", "apps", "groups", "pods", "spec":
			c.walk(fields[key], group, depth+1)
		case "id":
		default:
			if !saysNothing(key, fields[key]) {
				c.Notes = append(c.Notes, fmt.Sprintf("%s: %s is not carried over", group, key))
			}
		}
	}
}

func convert[T app | pod](c *Converter, document json.RawMessage, id string, fill func(*workload, *T)) {
	if id == "" {
		c.problems = append(c.problems, errors.New(`an app or pod has no "id"`))
		return
	}
	w := newWorkload(id, c.options)
	var definition T
	unread, err := strictjson.UnmarshalStrict(document, &definition)
	if err != nil {
		w.invalid("%s", inJSONTerms(err))
	} else {
		fill(w, &definition)
	}
	for _, problem := range unread {
		field, unknown := strings.CutPrefix(problem.Error(), "unknown field ")
		if field = strings.Trim(field, `"`); !unknown {
			w.invalid("%v", problem)
		} else if !saysNothing(field, valueAt(document, field)) {
			w.note("%s is not carried over", field)
		}
	}
	if len(unread) >= maxUnknown {
		w.invalid("it has %d or more fields that cannot be carried over, too many to name; "+
			"remove the tasks from the export", maxUnknown)
	}
	if i := slices.IndexFunc(c.workloads, func(other *workload) bool { return other.name == w.name }); i >= 0 {
		w.invalid("it would be named %s, and so would %s; change an id", w.name, c.workloads[i].id)
	}
	c.workloads = append(c.workloads, w)
	c.Notes = append(c.Notes, w.notes...)
	c.problems = append(c.problems, w.problems...)
}

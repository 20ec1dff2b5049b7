package marathon

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// defaults are what Marathon fills in, and an export therefore shows, for fields that are not carried over.
// Some changed between its releases.
var defaults = map[string][]string{
	"backoffSeconds": {"1"}, "backoffFactor": {"1.15"}, "maxLaunchDelaySeconds": {"300", "3600"},
	"killSelection": {`"YOUNGEST_FIRST"`}, "role": {`"*"`}, "requirePorts": {"false"}, "enforceRole": {"false"},
	"tty": {"false"}, "healthChecks.ignoreHttp1xx": {"false"}, "healthChecks.ipProtocol": {`"IPv4"`},
	"container.portMappings.servicePort": {"0"}, "container.docker.portMappings.servicePort": {"0"},
	"scheduling.killSelection": {`"YOUNGEST_FIRST"`},
	"scheduling.backoff": {
		`{"backoff":1,"backoffFactor":1.15,"maxLaunchDelay":300}`, `{"backoff":1,"backoffFactor":1.15,"maxLaunchDelay":3600}`,
	},
	"executorResources": {`{"cpus":0.1,"disk":10,"mem":32}`},
	"unreachableStrategy": {
		`{"expungeAfterSeconds":0,"inactiveAfterSeconds":0}`, `{"expungeAfterSeconds":600,"inactiveAfterSeconds":300}`,
	},
}

// reports are Marathon's own account of an app, and no part of its definition.
var reports = []string{
	"version", "versionInfo", "deployments", "tasks", "tasksStaged", "tasksRunning", "tasksHealthy", "tasksUnhealthy",
	"taskStats", "lastTaskFailure", "readinessCheckResults",
}

var index = regexp.MustCompile(`\[\d+\]`)

// saysNothing reports whether leaving out a field, such as healthChecks[0].path, loses no choice of the user's.
func saysNothing(field string, value json.RawMessage) bool {
	// Decoding and encoding again sorts the keys and evens out spaces and numbers.
	var decoded any
	if json.Unmarshal(value, &decoded) != nil {
		return false
	}
	plain, _ := json.Marshal(decoded) // What has just been decoded cannot fail.
	unset := append([]string{"null", "[]", "{}", `""`}, defaults[index.ReplaceAllString(field, "")]...)
	return slices.Contains(reports, field) || slices.Contains(unset, string(plain))
}

// valueAt finds a field in a document, or returns nil.
func valueAt(value json.RawMessage, field string) json.RawMessage {
	for _, step := range strings.FieldsFunc(field, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		if i, err := strconv.Atoi(step); err == nil && json.Unmarshal(value, &list) == nil && i >= 0 && i < len(list) {
			value = list[i]
		} else if json.Unmarshal(value, &object) == nil {
			value = object[step]
		} else {
			return nil
		}
	}
	return value
}

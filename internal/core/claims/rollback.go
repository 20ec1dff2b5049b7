package claims

import (
	"slices"
	"strings"

	berth "berth.dev/berth/api/v1alpha1"
)

// maxRollbacks is how many values of berth.AnnotationRollbackTo are remembered.
const maxRollbacks = 32

// RollbackHandled reports whether a claim's annotations, or its PersistentVolume's, list a request as acted on,
// whether the rollback succeeded or failed.
func RollbackHandled(annotations map[string]string, request string) bool {
	return slices.Contains(strings.Split(annotations[berth.AnnotationRollbacks], "\n"), request)
}

// WithRollback is that list with a request at its end.
func WithRollback(annotations map[string]string, request string) string {
	done := slices.DeleteFunc(strings.Split(annotations[berth.AnnotationRollbacks], "\n"), func(line string) bool {
		return line == "" || line == request
	})
	return strings.Join(append(done[max(0, len(done)-maxRollbacks+1):], request), "\n")
}

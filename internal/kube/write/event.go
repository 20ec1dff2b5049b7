package write

import (
	"k8s.io/client-go/tools/events"

	"berth.dev/berth/internal/core/notice"
)

// maxNote is the API server's limit for an event's note.
const maxNote = 1024

// Event records a notice.
func Event(to events.EventRecorder, n notice.Notice) {
	to.Eventf(n.Regarding, n.Related, n.Type, n.Reason, n.Reason, "%s", notice.Clip(n.Message, maxNote))
}

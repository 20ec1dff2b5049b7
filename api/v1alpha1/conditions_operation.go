package v1alpha1

// Reasons of a VolumeOperation, on its conditions Complete and Failed.
const (
	// ReasonInProgress: it has passed its checks and is being carried out.
	ReasonInProgress = "InProgress"
	// ReasonWaiting: it waits for what the message names, and goes on by itself.
	ReasonWaiting = "Waiting"
	// ReasonDone: it is complete. For a purge, the order to erase is recorded, and the agent carries it out.
	ReasonDone = "Done"
	// ReasonRefused: it failed its checks, and nothing was changed.
	ReasonRefused = "Refused"
	// ReasonExpired: it was created after its notAfter, or is a rollback that could not begin in time.
	// Nothing was changed.
	ReasonExpired = "Expired"
	// ReasonAborted: it had started, and cannot go on. The message says what is left to do.
	ReasonAborted = "Aborted"
)

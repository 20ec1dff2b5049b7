package v1alpha1

// AnnotationRerun on a StatefulTask runs finished instances again, once for each value. The value
// is RerunFailed, or indexes separated by commas. RerunSuffix and any text may follow, to make it new.
const AnnotationRerun = "berth.dev/rerun"

// AnnotationEarlierRun is on a claim that was kept for a rerun, and so may hold an earlier run's results.
const AnnotationEarlierRun = "berth.dev/earlier-run"

// Parts of the value of AnnotationRerun.
const (
	RerunFailed = "failed"
	RerunSuffix = "@"
)

// LabelHook is on the pod that runs a task's hook, and holds HookBeforeRetire.
const LabelHook = "berth.dev/hook"

// HookBeforeRetire names spec.hooks.beforeRetire.
const HookBeforeRetire = "before-retire"

// Annotations that Berth writes on a hook's pod.
const (
	// AnnotationHookRun says which run of which retirement the pod is.
	AnnotationHookRun = "berth.dev/hook-run"
	// AnnotationHookSum is a checksum of the hook as the spec had it.
	AnnotationHookSum = "berth.dev/hook-sum"
)

// Annotations that Berth writes on a task's Service and disruption budget.
const (
	// AnnotationPorts says that the Service's ports are the template's. Ports written by hand have no such mark.
	AnnotationPorts = "berth.dev/ports"
	// AnnotationOwnStops is on the budget under protectFromDrain, and holds how many pods Berth itself may have down.
	AnnotationOwnStops = "berth.dev/own-stops"
)

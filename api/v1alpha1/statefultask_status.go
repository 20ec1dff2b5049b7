package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// MaxDetailedInstances bounds the status: only this many instances, those in trouble first, carry
// a message and their volumes.
const MaxDetailedInstances = 64

// StatefulTaskStatus describes a task and each of its instances.
type StatefulTaskStatus struct {
	// The generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration"`
	// Ready, Admitted, Provisioned, Reconciling and Stalled; Suspended while it is; Complete or Failed once
	// it has finished.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Instances that have a pod.
	// +optional
	Replicas int32 `json:"replicas"`
	// Instances whose pod is ready.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`
	// Instances on the present template.
	// +optional
	UpdatedReplicas int32 `json:"updatedReplicas"`
	// Instances whose node or disk is lost.
	// +optional
	StrandedReplicas int32 `json:"strandedReplicas"`
	// Instances that have succeeded.
	// +optional
	Succeeded int32 `json:"succeeded,omitempty"`
	// Instances that have failed for good.
	// +optional
	Failed int32 `json:"failed,omitempty"`
	// Ready or succeeded instances out of those asked for, such as 2/3.
	// +optional
	Ready string `json:"ready,omitempty"`
	// The label selector of the task's pods.
	// +optional
	Selector string `json:"selector,omitempty"`
	// The revision of the present template.
	// +optional
	Revision string `json:"revision,omitempty"`
	// When a run-to-completion task began, or last resumed. activeDeadlineSeconds counts from it.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// Checksums of the last 32 values of the annotation berth.dev/rerun that were acted on.
	// +listType=atomic
	// +optional
	Reruns []string `json:"reruns,omitempty"`
	// The last 32 seeds that have filled a volume. None fills the same instance's volume again.
	// +listType=atomic
	// +optional
	Seeds []SeedStatus `json:"seeds,omitempty"`
	// The instances. At most 64, those in trouble first, carry a message and their volumes.
	// +listType=atomic
	// +optional
	Instances []InstanceStatus `json:"instances,omitempty"`
}

// SeedStatus records the use of one value of a volume's from.
type SeedStatus struct {
	// The volume's name.
	Volume string `json:"volume"`
	// The seed's kind and name, as KIND/NAME.
	From string `json:"from"`
	// The instances whose volume it has filled.
	// +listType=atomic
	// +optional
	Indexes []int32 `json:"indexes,omitempty"`
}

// InstanceState is where an instance stands.
type InstanceState string

const (
	// InstanceWaiting has no pod, and says why.
	InstanceWaiting InstanceState = "Waiting"
	// InstancePlacing has a pod that waits for its volumes.
	InstancePlacing InstanceState = "Placing"
	// InstanceStarting has its volumes, and a pod that is not ready.
	InstanceStarting InstanceState = "Starting"
	// InstanceRunning has a ready pod.
	InstanceRunning InstanceState = "Running"
	// InstanceStopping waits for its pod or claims to go.
	InstanceStopping InstanceState = "Stopping"
	// InstanceStopped has no pod, since the spec says so.
	InstanceStopped InstanceState = "Stopped"
	// InstanceStranded cannot reach its data.
	InstanceStranded InstanceState = "Stranded"
	// InstanceSucceeded has finished, and runs again only if it is rerun.
	InstanceSucceeded InstanceState = "Succeeded"
	// InstanceFailed has failed for good, and runs again only if it is rerun.
	InstanceFailed InstanceState = "Failed"
)

// Finished reports whether an instance in this state has ended.
func (s InstanceState) Finished() bool { return s == InstanceSucceeded || s == InstanceFailed }

// InstanceStatus describes one instance.
type InstanceStatus struct {
	// Its index.
	Index int32 `json:"index"`
	// How often it has been given fresh or restored volumes.
	Incarnation int32 `json:"incarnation"`
	// Waiting, Placing, Starting, Running, Stopping, Stopped, Stranded, Succeeded or Failed.
	State InstanceState `json:"state"`
	// When it entered that state.
	Since metav1.Time `json:"since"`
	// Why it is not simply running.
	// +optional
	Reason string `json:"reason,omitempty"`
	// The same, with the numbers and the next step.
	// +optional
	Message string `json:"message,omitempty"`
	// The node that has its data.
	// +optional
	Node string `json:"node,omitempty"`
	// Its pod's last address, which its successor is told.
	// +optional
	IP string `json:"ip,omitempty"`
	// The last address of the incarnation before.
	// +optional
	ReplacesIP string `json:"replacesIP,omitempty"`
	// Whether a replacement has begun and has no volume yet.
	// +optional
	Replacing bool `json:"replacing,omitempty"`
	// The revision of the template that it runs.
	// +optional
	Revision string `json:"revision,omitempty"`
	// Whether it has been available on that revision.
	// +optional
	Proven bool `json:"proven,omitempty"`
	// Its failed attempts.
	// +optional
	Retry *RetryStatus `json:"retry,omitempty"`
	// The containers that have exited and been restarted in place, under restartPolicy OnFailure.
	// +optional
	Exits *ExitStatus `json:"exits,omitempty"`
	// The loss that replaceAfter is counted from.
	// +optional
	Loss *LossStatus `json:"loss,omitempty"`
	// Whether it ended while its kubelet was not watching, as in a shutdown. Its volumes are then retained.
	// +optional
	Unwitnessed bool `json:"unwitnessed,omitempty"`
	// Whether it was failed from outside its work, as by a deadline, or may have been. For its volumes,
	// Delete then acts as Trash.
	// +optional
	CutShort bool `json:"cutShort,omitempty"`
	// How its hook stands, while it is being retired.
	// +optional
	Retirement *RetirementStatus `json:"retirement,omitempty"`
	// The end of the failed container's log, or its termination message.
	// +optional
	Log string `json:"log,omitempty"`
	// Its volumes.
	// +listType=atomic
	// +optional
	Volumes []InstanceVolume `json:"volumes,omitempty"`
}

// RetirementStatus follows hooks.beforeRetire for one instance.
type RetirementStatus struct {
	// The task's generation when the retirement began, which tells its hook pods from earlier ones.
	Generation int64 `json:"generation"`
	// The incarnation that is retired.
	Incarnation int32 `json:"incarnation"`
	// The runs of the hook that did not succeed.
	// +optional
	Failures int32 `json:"failures,omitempty"`
	// How the last of those ended, with the end of its log.
	// +optional
	LastFailure string `json:"lastFailure,omitempty"`
	// The earliest time of the next run.
	// +optional
	After *metav1.Time `json:"after,omitempty"`
	// Whether the hook has succeeded. If the spec wants the instance again, it then starts on fresh volumes.
	// +optional
	Done bool `json:"done,omitempty"`
}

// ExitStatus counts the exits of containers that the kubelet restarts.
type ExitStatus struct {
	// The pod whose exits are being counted.
	Pod types.UID `json:"pod"`
	// When the last exit that was looked at happened, by the node's clock. Only a later one counts.
	// +optional
	Last metav1.Time `json:"last,omitzero"`
	// The exits, of that pod and earlier ones, that were failures of the work. They count towards backoffLimit.
	// +optional
	Failures int32 `json:"failures,omitempty"`
}

// LossStatus dates one unbroken loss of an instance's data.
type LossStatus struct {
	// NodeLost, DiskMissing or VolumeLost.
	Reason string `json:"reason"`
	// When it was first seen.
	Since metav1.Time `json:"since"`
}

// RetryStatus counts an instance's failed attempts.
type RetryStatus struct {
	// Failed runs, which count towards backoffLimit.
	// +optional
	Failures int32 `json:"failures,omitempty"`
	// Pods in a row that did not start in time.
	// +optional
	Timeouts int32 `json:"timeouts,omitempty"`
	// The last pod counted, so that none counts twice.
	Pod types.UID `json:"pod"`
	// The node of the last pod that did not start. Another is preferred.
	// +optional
	Avoid string `json:"avoid,omitempty"`
	// The earliest time of the next attempt.
	After metav1.Time `json:"after"`
}

// InstanceVolume describes one volume of an instance.
type InstanceVolume struct {
	// The volume's name.
	Name string `json:"name"`
	// Its claim.
	Claim string `json:"claim"`
	// Its disk's path on the node.
	// +optional
	Disk string `json:"disk,omitempty"`
	// The size granted.
	// +optional
	GrantedBytes int64 `json:"grantedBytes,omitempty"`
	// What it holds, to a tenth of its size.
	// +optional
	UsedBytes int64 `json:"usedBytes,omitempty"`
}

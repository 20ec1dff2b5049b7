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
	// Ready, Admitted, Provisioned, Reconciling and Stalled; Complete or Failed once it has finished.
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
	// The instances. At most 64, those in trouble first, carry a message and their volumes.
	// +listType=atomic
	// +optional
	Instances []InstanceStatus `json:"instances,omitempty"`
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
	// InstanceStranded cannot reach its data.
	InstanceStranded InstanceState = "Stranded"
	// InstanceSucceeded has finished, and never runs again.
	InstanceSucceeded InstanceState = "Succeeded"
	// InstanceFailed has failed for good, and never runs again.
	InstanceFailed InstanceState = "Failed"
)

// Finished reports whether an instance in this state is never run again.
func (s InstanceState) Finished() bool { return s == InstanceSucceeded || s == InstanceFailed }

// InstanceStatus describes one instance.
type InstanceStatus struct {
	// Its index.
	Index int32 `json:"index"`
	// How often it has been given fresh or restored volumes.
	Incarnation int32 `json:"incarnation"`
	// Waiting, Placing, Starting, Running, Stopping, Stranded, Succeeded or Failed.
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
	// The end of the failed container's log, or its termination message.
	// +optional
	Log string `json:"log,omitempty"`
	// Its volumes.
	// +listType=atomic
	// +optional
	Volumes []InstanceVolume `json:"volumes,omitempty"`
}

// ExitStatus counts the exits of containers that the kubelet restarts.
type ExitStatus struct {
	// The pod whose exits are being counted.
	Pod types.UID `json:"pod"`
	// How many of that pod's exits have been looked at, so that none counts twice.
	Seen int32 `json:"seen"`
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
}

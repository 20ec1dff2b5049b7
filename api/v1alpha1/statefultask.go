package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StatefulTask runs instances of a pod template, each on local volumes of its own.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=stask,categories=berth;all
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.ready`
// +kubebuilder:printcolumn:name="Up-to-date",type=integer,JSONPath=`.status.updatedReplicas`
// +kubebuilder:printcolumn:name="Stranded",type=integer,JSONPath=`.status.strandedReplicas`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 59",message="the name and an index must fit in a hostname: write at most 59 characters"
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="the name becomes a hostname and a Service: start with a letter, and write only lower-case letters, digits and '-'"
type StatefulTask struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec StatefulTaskSpec `json:"spec"`
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status StatefulTaskStatus `json:"status,omitzero"`

	// Unreadable says why the stored spec could not be decoded. Spec is then not to be acted on.
	Unreadable string `json:"-"`
}

// RunsToCompletion reports whether the task's instances are meant to finish.
func (t *StatefulTask) RunsToCompletion() bool {
	policy := t.Spec.Template.Spec.RestartPolicy
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure
}

// StatefulTaskSpec asks for a workload and its volumes.
//
// +kubebuilder:validation:XValidation:rule="has(self.template.spec)",message="write template.spec, with the pod's containers"
// +kubebuilder:validation:XValidation:rule="!has(self.template.spec) || !has(self.template.spec.nodeName) || size(self.template.spec.nodeName) == 0",message="template.spec.nodeName bypasses the scheduler, so no volume would be made: write a nodeSelector on kubernetes.io/hostname"
// +kubebuilder:validation:XValidation:rule="!has(self.parallelism) || self.template.?spec.?restartPolicy.orValue('Always') in ['Never', 'OnFailure']",message="parallelism is for tasks that run to completion: write template.spec.restartPolicy: OnFailure or Never, or remove it"
// +kubebuilder:validation:XValidation:rule="(self.template.?spec.?restartPolicy.orValue('Always') in ['Never', 'OnFailure']) == (oldSelf.template.?spec.?restartPolicy.orValue('Always') in ['Never', 'OnFailure'])",message="a task cannot change between running for good and running to completion: delete it and apply it again"
type StatefulTaskSpec struct {
	// The number of instances.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`

	// The volumes that each instance gets, all on one node.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(v, !has(v.separateFrom) || v.separateFrom.all(s, s != v.name && self.exists(o, o.name == s)))",message="separateFrom must name other volumes of this task"
	// +kubebuilder:validation:XValidation:rule="self.all(v, !has(v.mountPath) || self.exists_one(o, has(o.mountPath) && o.mountPath == v.mountPath))",message="write a different mountPath for each volume"
	// +kubebuilder:validation:XValidation:rule="[0, 1, 2, 3, 4, 5, 6, 7].all(i, i >= size(self) || !has(self[i].maxDiskSize) || ![self[i].size, self[i].maxDiskSize].all(s, type(s) in [string] && (s.endsWith('i') || s.endsWith('k') || s.endsWith('M') || s.endsWith('G') || s.endsWith('T') || s.endsWith('P'))) || quantity(self[i].maxDiskSize).compareTo(quantity(self[i].size)) >= 0)",message="write a maxDiskSize that is at least size"
	// +kubebuilder:validation:XValidation:rule="[8, 9, 10, 11, 12, 13, 14, 15].all(i, i >= size(self) || !has(self[i].maxDiskSize) || ![self[i].size, self[i].maxDiskSize].all(s, type(s) in [string] && (s.endsWith('i') || s.endsWith('k') || s.endsWith('M') || s.endsWith('G') || s.endsWith('T') || s.endsWith('P'))) || quantity(self[i].maxDiskSize).compareTo(quantity(self[i].size)) >= 0)",message="write a maxDiskSize that is at least size"
	// +listType=map
	// +listMapKey=name
	Volumes []TaskVolume `json:"volumes"`

	// Limits on instances per topology domain. They count where the data is, so stopped instances
	// count too.
	// +kubebuilder:validation:MaxItems=8
	// +listType=map
	// +listMapKey=topologyKey
	// +optional
	Spread []SpreadRule `json:"spread,omitempty"`

	// The pod. With restartPolicy OnFailure or Never the task runs to completion.
	Template corev1.PodTemplateSpec `json:"template"`

	// How many instances of a run-to-completion task run at once. Omitted: all.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Parallelism *int32 `json:"parallelism,omitempty"`

	// Parallel starts and stops instances together. OrderedReady starts each when those before it
	// are ready, and stops the last first.
	// +kubebuilder:default=Parallel
	// +optional
	PodManagementPolicy PodManagementPolicy `json:"podManagementPolicy,omitempty"`

	// How long a pod must be ready before it counts as available.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +optional
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`

	// How a changed template reaches the pods.
	// +kubebuilder:default={}
	// +optional
	UpdateStrategy UpdateStrategy `json:"updateStrategy,omitzero"`

	// How many instances may be down at once. Rollouts, replacements and drains share it.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxUnavailable int32 `json:"maxUnavailable,omitempty"`

	// How long a pod may have a node without starting a container, before it is tried again.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms)){1,4}$') && duration(self) >= duration('1s')",message="write a duration of at least 1s in h, m or s, such as 30m, or 168h for 7 days"
	// +optional
	StartTimeout *metav1.Duration `json:"startTimeout,omitempty"`

	// How often an instance of a run-to-completion task may fail and be run again.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +optional
	BackoffLimit *int32 `json:"backoffLimit,omitempty"`

	// How an instance is tied to its data.
	// +kubebuilder:default={}
	// +optional
	Residency Residency `json:"residency,omitzero"`

	// What happens to an instance's volumes when it ends. Delete erases at once, with no trash,
	// and only the volumes that this task made.
	// +kubebuilder:default={}
	// +optional
	Retention Retention `json:"retention,omitzero"`
}

// Kubernetes 1.32 prices each read of a quantity as if it were 3 MB long, and lets one rule make 31.
// So the rules on sizes use "in" and endsWith, which read nothing, and parse once; sizes are compared
// in two halves of the list; and a pool has at most 30 rules. The unit is tested first because a huge
// exponent is slow to compare.

// TaskVolume is one volume of each instance.
//
// +kubebuilder:validation:XValidation:rule="!has(self.maxDiskSize) || (has(self.types) && 'Mount' in self.types)",message="maxDiskSize is for Mount disks: write types: [Mount], or remove it"
// +kubebuilder:validation:XValidation:rule="!(self.?revocable.orValue(false) && has(self.types) && 'Mount' in self.types)",message="a Mount disk is never lent: remove revocable, or write types: [Root, Path]"
type TaskVolume struct {
	// The name by which the template mounts it.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",message="write the name in lower-case letters, digits and '-'"
	Name string `json:"name"`

	// The DiskPool that it comes from.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Pool string `json:"pool"`

	// Its size. Raising it grows the volumes in place; they never shrink.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="type(self) in [string] && (self.endsWith('i') || self.endsWith('k') || self.endsWith('M') || self.endsWith('G') || self.endsWith('T') || self.endsWith('P')) && [quantity(self)].all(q, q.isGreaterThan(quantity('0')) && q.isLessThan(quantity('17Pi')))",message="write a size above zero with a unit, such as 100Gi, up to 16Pi: a bare 100 is 100 bytes"
	Size resource.Quantity `json:"size"`

	// Mounts it here in each container that does not mount it itself.
	// +optional
	MountPath AbsolutePath `json:"mountPath,omitempty"`

	// The types of disk that it may go on. Omitted: Root and Path, or Mount in a pool with only
	// Mount rules.
	// +kubebuilder:validation:MaxItems=3
	// +listType=set
	// +optional
	Types []DiskType `json:"types,omitempty"`

	// The largest Mount disk that it may take, inclusive.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="type(self) in [string] && (self.endsWith('i') || self.endsWith('k') || self.endsWith('M') || self.endsWith('G') || self.endsWith('T') || self.endsWith('P')) && [quantity(self)].all(q, q.isGreaterThan(quantity('0')) && q.isLessThan(quantity('17Pi')))",message="write a size above zero with a unit, such as 100Gi, up to 16Pi: a bare 100 is 100 bytes"
	// +optional
	MaxDiskSize *resource.Quantity `json:"maxDiskSize,omitempty"`

	// The labels that its disk must have.
	// +optional
	DiskSelector *metav1.LabelSelector `json:"diskSelector,omitempty"`

	// What its disk's path must look like.
	// +optional
	DiskPath *DiskPathFilter `json:"diskPath,omitempty"`

	// Volumes of the same instance that it may not share a filesystem with.
	// +kubebuilder:validation:MaxItems=15
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=set
	// +optional
	SeparateFrom []string `json:"separateFrom,omitempty"`

	// Lets it borrow space that others have reserved. It is erased when they need that space.
	// +optional
	Revocable bool `json:"revocable,omitempty"`

	// The access mode of new claims. ReadWriteOncePod, the default, lets one pod have the volume at a time.
	// ReadWriteOnce lets a backup pod on the same node mount it too.
	// +kubebuilder:validation:Enum=ReadWriteOncePod;ReadWriteOnce
	// +optional
	AccessMode corev1.PersistentVolumeAccessMode `json:"accessMode,omitempty"`

	// Labels and annotations for its claims. One that is removed here stays on the claims that have it.
	// +optional
	ClaimMetadata ClaimMetadata `json:"claimMetadata,omitzero"`

	// What a new volume of an instance's first incarnation is filled from. A replacement starts empty.
	// +optional
	From *TaskVolumeSource `json:"from,omitempty"`
}

// ClaimMetadata may have no key of Berth's, nor of Kubernetes' volume binding.
type ClaimMetadata struct {
	// The labels.
	// +kubebuilder:validation:MaxProperties=16
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// The annotations.
	// +kubebuilder:validation:MaxProperties=16
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// TaskVolumeSource is a snapshot or a claim in the task's namespace.
// +kubebuilder:validation:XValidation:rule="!has(self.consistency) || self.kind == 'PersistentVolumeClaim'",message="a snapshot does not change: remove consistency"
type TaskVolumeSource struct {
	// VolumeSnapshot or PersistentVolumeClaim.
	// +kubebuilder:validation:Enum=VolumeSnapshot;PersistentVolumeClaim
	Kind string `json:"kind"`
	// Its name, in which $(BERTH_INDEX) stands for the instance's index.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^([-.a-z0-9]|\$\(BERTH_INDEX\))+$`
	Name string `json:"name"`
	// For a claim: Quiet, the default, Stop or PerFile.
	// +optional
	Consistency Consistency `json:"consistency,omitempty"`
}

// DiskPathFilter holds RE2 expressions, each matched against a disk's whole path.
type DiskPathFilter struct {
	// The path must match this.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	MatchRegex string `json:"matchRegex,omitempty"`
	// The path must not match this.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	ExcludeRegex string `json:"excludeRegex,omitempty"`
}

// SpreadRule limits instances per value of a node label.
type SpreadRule struct {
	// The node label. Nodes without it are not used.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	TopologyKey string `json:"topologyKey"`
	// The most instances per value.
	// +kubebuilder:validation:Minimum=1
	Max int32 `json:"max"`
}

// PodManagementPolicy orders the starts and stops of instances.
// +kubebuilder:validation:Enum=Parallel;OrderedReady
type PodManagementPolicy string

const (
	Parallel     PodManagementPolicy = "Parallel"
	OrderedReady PodManagementPolicy = "OrderedReady"
)

// UpdateStrategyType says who replaces outdated pods.
// +kubebuilder:validation:Enum=RollingUpdate;OnDelete
type UpdateStrategyType string

const (
	RollingUpdate UpdateStrategyType = "RollingUpdate"
	OnDelete      UpdateStrategyType = "OnDelete"
)

// UpdateStrategy says how a changed template reaches the pods.
type UpdateStrategy struct {
	// RollingUpdate restarts pods in place, highest index first. OnDelete leaves that to you.
	// +kubebuilder:default=RollingUpdate
	// +optional
	Type UpdateStrategyType `json:"type,omitempty"`
	// Instances below this index keep the template that they have.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +optional
	Partition int32 `json:"partition,omitempty"`
}

// LossPolicy says what an instance does when its node or disk is lost.
// +kubebuilder:validation:Enum=Wait;Replace
type LossPolicy string

const (
	OnLossWait    LossPolicy = "Wait"
	OnLossReplace LossPolicy = "Replace"
)

// Residency ties an instance to its data.
//
// +kubebuilder:validation:XValidation:rule="(self.?onLoss.orValue('Wait') == 'Replace') == has(self.replaceAfter)",message="write onLoss: Replace and replaceAfter together, such as replaceAfter: 1h, or neither"
type Residency struct {
	// Wait keeps the instance Stranded until its data is back. Replace starts it on fresh volumes.
	// +kubebuilder:default=Wait
	// +optional
	OnLoss LossPolicy `json:"onLoss,omitempty"`
	// How long an instance is Stranded before Replace gives up on its data.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms)){1,4}$') && duration(self) >= duration('1s')",message="write a duration of at least 1s in h, m or s, such as 30m, or 168h for 7 days"
	// +optional
	ReplaceAfter *metav1.Duration `json:"replaceAfter,omitempty"`
	// The priority class of a pod that returns to its data, so that pods which took its place give way.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	RestartPriorityClassName string `json:"restartPriorityClassName,omitempty"`
}

// RetentionPolicy says whether claims outlive their instance.
// +kubebuilder:validation:Enum=Retain;Delete
type RetentionPolicy string

const (
	Retain RetentionPolicy = "Retain"
	Delete RetentionPolicy = "Delete"
)

// Retention holds a policy for each way that an instance can end.
type Retention struct {
	// When an instance has failed more than backoffLimit times.
	// +kubebuilder:default=Delete
	// +optional
	WhenFailed RetentionPolicy `json:"whenFailed,omitempty"`
	// When an instance has succeeded.
	// +kubebuilder:default=Retain
	// +optional
	WhenSucceeded RetentionPolicy `json:"whenSucceeded,omitempty"`
	// When replicas is lowered.
	// +kubebuilder:default=Retain
	// +optional
	WhenScaled RetentionPolicy `json:"whenScaled,omitempty"`
	// When the task is deleted. Delete takes the claims that it retained earlier too.
	// +kubebuilder:default=Retain
	// +optional
	WhenDeleted RetentionPolicy `json:"whenDeleted,omitempty"`
	// When a volume is replaced by a fresh one.
	// +kubebuilder:default=Retain
	// +optional
	WhenReplaced RetentionPolicy `json:"whenReplaced,omitempty"`
}

// StatefulTaskList is a list of StatefulTasks.
// +kubebuilder:object:root=true
type StatefulTaskList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []StatefulTask `json:"items"`
}

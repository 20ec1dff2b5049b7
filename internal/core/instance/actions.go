package instance

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	berth "berth.dev/berth/api/v1alpha1"
)

// Action is one write that a plan asks for. Those that give up a claim are in gate.go.
type Action interface {
	// needsLiveRead reports whether it may be done only on what the API server itself has said.
	needsLiveRead() bool
}

type (
	// CreateClaim makes a claim.
	CreateClaim struct{ Claim *corev1.PersistentVolumeClaim }
	// GrowClaim raises a claim's request.
	GrowClaim struct {
		Claim *corev1.PersistentVolumeClaim
		Size  resource.Quantity
	}
	// AnnotateClaim sets annotations, and removes those given as empty.
	AnnotateClaim struct {
		Claim  *corev1.PersistentVolumeClaim
		Values map[string]string
	}
	// MarkClaim adds labels and annotations.
	MarkClaim struct {
		Claim    *corev1.PersistentVolumeClaim
		Metadata berth.ClaimMetadata
	}
	// WithdrawOrder takes a release order off a PersistentVolume.
	WithdrawOrder struct{ PV *corev1.PersistentVolume }

	// CreatePod makes a pod.
	CreatePod struct{ Pod *corev1.Pod }
	// DeletePod stops a pod.
	DeletePod struct{ Pod *corev1.Pod }
	// WithdrawPod deletes a pod only if it is still as unscheduled as it was seen.
	WithdrawPod struct{ Pod *corev1.Pod }
	// EvictPod stops a pod once the disruption budget allows.
	EvictPod struct{ Pod *corev1.Pod }
	// ForcePod deletes a pod without its kubelet's word.
	ForcePod struct{ Pod *corev1.Pod }
	// ReleasePod takes off the finalizer that kept a pod's outcome readable.
	ReleasePod struct{ Pod *corev1.Pod }
	// DismissPod takes a pod out of the task's DNS and disruption budget.
	DismissPod struct{ Pod *corev1.Pod }
	// AdoptPod makes a task the owner of a pod that has none.
	AdoptPod struct {
		Pod  *corev1.Pod
		Task *berth.StatefulTask
	}
	// AnnotatePod sets annotations.
	AnnotatePod struct {
		Pod    *corev1.Pod
		Values map[string]string
	}

	// CreateHook makes the pod that runs a hook.
	CreateHook struct{ Pod *corev1.Pod }
	// ExpireTask deletes a task whose time to live is over, only if it is still as it was seen.
	ExpireTask struct{ Task *berth.StatefulTask }
)

func (CreateClaim) needsLiveRead() bool   { return true }
func (GrowClaim) needsLiveRead() bool     { return true }
func (AnnotateClaim) needsLiveRead() bool { return true }
func (MarkClaim) needsLiveRead() bool     { return true }
func (WithdrawOrder) needsLiveRead() bool { return true }
func (CreatePod) needsLiveRead() bool     { return true }
func (DeletePod) needsLiveRead() bool     { return true }
func (WithdrawPod) needsLiveRead() bool   { return true }
func (EvictPod) needsLiveRead() bool      { return true }
func (ForcePod) needsLiveRead() bool      { return true }
func (ReleasePod) needsLiveRead() bool    { return false }
func (DismissPod) needsLiveRead() bool    { return true }
func (AdoptPod) needsLiveRead() bool      { return true }
func (AnnotatePod) needsLiveRead() bool   { return true }
func (CreateHook) needsLiveRead() bool    { return true }
func (ExpireTask) needsLiveRead() bool    { return true }

// Package instance decides what a StatefulTask does next. An instance is its claims; pods come and go.
//
// Decide reads a World and returns a Plan: the task's status, and the writes that follow it. Every
// order to give up a claim comes from gate.go.
package instance

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/plan"
)

// World is all that a decision for one task rests on.
type World struct {
	// Task is nil if there is none.
	Task *berth.StatefulTask
	// Pods and Volumes are those whose names and labels both say that they are the task's.
	Pods    []*corev1.Pod
	Volumes []cluster.Volume
	// Hooks are the pods that run the task's hooks.
	Hooks []*corev1.Pod
	// Sharers are the pods that name a claim of a pod that waits for a node.
	Sharers []*corev1.Pod
	// Nodes holds the pods' nodes; nil for one that is gone.
	Nodes map[string]*corev1.Node
	Pools map[string]cluster.Pool
	// NamespaceEnding says that the task's namespace is being deleted.
	NamespaceEnding bool
	// RestartClass is restartPriorityClassName, if that class exists.
	RestartClass string
	// Backoff is an instance's first wait after a failure.
	Backoff time.Duration

	// Revisions holds the templates that pods can be made from. Current names the spec's, which is
	// not among them if the API server refuses its pods.
	Revisions map[string]*Revision
	Current   string

	// Problem is a fault that concerns the whole task.
	Problem *berth.Cause
	// Refused is the API server's answer to the last plan's write that failed.
	Refused *berth.Cause
	// Starts holds each instance's latest pods, by index.
	Starts map[int32]Starts
	// SandboxDied holds the pods that were seen running without their sandbox.
	SandboxDied map[types.UID]bool

	// Has says which of the costly readings have been made.
	Has Readings
	// Fleet is sorted by name. Rivals is the room that other tasks are ahead for.
	Fleet  []cluster.Machine
	Rivals []Want
	// Admitted holds the current revision's demands on a node once admission has added to them.
	// It is nil if the API server would not say.
	Admitted *cluster.NodeFilter
}

// Readings is a set of observations that are made only when a decision asks for them.
type Readings uint8

const (
	// ReadFleet fills World.Fleet and World.Rivals.
	ReadFleet Readings = 1 << iota
	// ReadAdmitted fills World.Admitted.
	ReadAdmitted
	// ReadLive takes the task, its pods and its claims from the API server itself.
	ReadLive
	// ReadLiveNodes does so for the volumes' nodes and ledgers.
	ReadLiveNodes
)

// Starts counts the pods that were made for an instance in quick succession.
type Starts struct {
	Count int32
	Last  time.Time
}

// Plan is a decision for one task.
type Plan struct {
	// Needs makes the plan void: it is to be made again with these readings.
	Needs  Readings
	Status berth.StatefulTaskStatus
	// Actions holds a list for each instance. A list stops at its first failure; the others go on.
	// The status is written first, so that it is the record of what a crash must not forget.
	Actions [][]Action
	Alarm   plan.Alarm
	// InFlight is the room that its pods are about to take, and Waiting the room that it waits for.
	InFlight, Waiting []Want
	// WaitsForRoom says that an instance has no pod for want of disk space.
	WaitsForRoom bool
}

func needsLiveRead(actions []Action) bool { return slices.ContainsFunc(actions, Action.needsLiveRead) }

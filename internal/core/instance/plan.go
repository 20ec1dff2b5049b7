// Package instance decides what a StatefulTask does next. An instance is its claims; pods come and go.
//
// Decide reads a World and returns a Plan: the task's status, and the writes that follow it. Every
// order to give up a claim comes from gate.go.
package instance

import (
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
	Has plan.Readings
	// Fleet is sorted by name. Rivals is the room that other tasks are ahead for.
	Fleet  []cluster.Machine
	Rivals []Want
	// Admitted holds the current revision's demands on a node once admission has added to them.
	// It is nil if the API server would not say.
	Admitted *cluster.NodeFilter
}

// The readings, besides plan.ReadFleet, which fills World.Fleet and World.Rivals, and plan.ReadLive, which takes the
// task, its pods and its claims from the API server itself.
const (
	// ReadAdmitted fills World.Admitted.
	ReadAdmitted = plan.ReadOwn << iota
	// ReadLiveNodes takes the volumes' nodes and ledgers from the API server itself.
	ReadLiveNodes
)

// Starts counts the pods that were made for an instance in quick succession.
type Starts struct {
	Count int32
	Last  time.Time
}

// Plan is a decision for one task. The status is written first, so that it is the record of what a crash must
// not forget.
type Plan struct {
	plan.Plan
	Status berth.StatefulTaskStatus
	// PerInstance holds each instance's actions, apart from the task's own.
	PerInstance [][]plan.Action
	// InFlight is the room that its pods are about to take, and Waiting the room that it waits for.
	InFlight, Waiting []Want
	// WaitsForRoom says that an instance has no pod for want of disk space.
	WaitsForRoom bool
}

// Lists returns all of the actions. A list stops at its first failure; the others go on.
func (p *Plan) Lists() [][]plan.Action {
	if len(p.Actions) == 0 {
		return p.PerInstance
	}
	return append([][]plan.Action{p.Actions}, p.PerInstance...)
}

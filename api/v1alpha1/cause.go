package v1alpha1

import (
	"fmt"
	"strings"
)

// Cause says why something waits, is refused or has failed. Conditions, events and the plugin are all made from one.
// +kubebuilder:object:generate=false
type Cause struct {
	// Reason is one of this package's. Decisions go by it, and never by the words.
	Reason  string
	Message string
	// NextStep is what to do, in whole sentences. It is empty where the message already says so.
	NextStep string
}

// Because makes a Cause.
func Because(reason, format string, args ...any) *Cause {
	return &Cause{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Then returns a copy with a next step.
func (c Cause) Then(nextStep string) *Cause {
	c.NextStep = nextStep
	return &c
}

// Text is the message with the next step.
func (c Cause) Text() string {
	if c.NextStep == "" {
		return c.Message
	}
	return strings.TrimSuffix(c.Message, ".") + ". " + c.NextStep
}

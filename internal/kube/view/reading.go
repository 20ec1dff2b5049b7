package view

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Reading is one look at the cluster, made of many reads. As in a bufio.Scanner, the first failure stays and ends
// the reading: later reads find nothing. So what it found proves nothing, and no absence above all, until Err has
// returned nil. test/layers fails for a function that begins a reading and never asks that.
type Reading struct {
	view *View
	ctx  context.Context
	// err is shared with the readings that Live and Cached give.
	err *error
}

// Begin starts a reading.
func (v *View) Begin(ctx context.Context) *Reading {
	return &Reading{view: v, ctx: ctx, err: new(error)}
}

// Glance starts one whose failure is of no consequence: a watch's map function reads a synced cache, and the
// shell's completion just offers less.
func (v *View) Glance(ctx context.Context) *Reading { return v.Begin(ctx) }

// Err is the first failure.
func (in *Reading) Err() error { return *in.err }

// Note ends the reading with an error, unless that is nil.
func (in *Reading) Note(err error) {
	if *in.err == nil {
		*in.err = err
	}
}

// Live goes on with the reading at the API server itself.
func (in *Reading) Live() *Reading {
	if in.view.live == nil {
		return in
	}
	live := New(in.view.live)
	live.agents, live.cache = in.view.agents, in.view.cache
	return &Reading{view: live, ctx: in.ctx, err: in.err}
}

// Cached goes on with it in the manager's cache, which alone has the indexes.
func (in *Reading) Cached() *Reading {
	return &Reading{view: in.view.cache, ctx: in.ctx, err: in.err}
}

// IsCached reports whether the reading is of that cache.
func (in *Reading) IsCached() bool { return in.view == in.view.cache }

// One is Find within a reading.
func One[T any, P Pointer[T]](in *Reading, namespace, name string) P {
	if in.Err() != nil {
		return nil
	}
	object, err := Find[T, P](in.ctx, in.view, namespace, name)
	in.Note(err)
	return object
}

// All is List within a reading.
func All[T any, P Pointer[T]](in *Reading, opts ...client.ListOption) []*T {
	if in.Err() != nil {
		return nil
	}
	objects, err := List[T, P](in.ctx, in.view, opts...)
	in.Note(err)
	return objects
}

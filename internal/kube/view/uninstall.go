package view

import (
	"context"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"berth.dev/berth/internal/core/operation"
)

// uninstallLasts is how long after its hook an uninstall is taken to go on. Helm removes the hook first, and the
// manager a moment later.
const uninstallLasts = time.Minute

// UninstallHook is the chart's pre-delete hook while Helm waits for it, and otherwise nil. The view must be the
// manager's.
func (v *View) UninstallHook(ctx context.Context) (*batchv1.Job, error) {
	hook, err := Find[batchv1.Job](ctx, v, v.agents.namespace, operation.UninstallHook)
	if !operation.UninstallAsked(hook) {
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.hookSeen = time.Now()
	return hook, nil
}

// Uninstalling reports whether Berth is about to be removed.
func (v *View) Uninstalling(ctx context.Context) (bool, error) {
	_, err := v.UninstallHook(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	return time.Since(v.hookSeen) < uninstallLasts, err
}

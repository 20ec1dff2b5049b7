package agent

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,resourceNames=berth-manager,verbs=get,namespace=berth-system

const managerLease = "berth-manager"

// liveness is what the agent knows of the manager.
type liveness int

const (
	// managerUnknown leaves the ledger's last word standing, so that a restart of the agent changes nothing.
	managerUnknown liveness = iota
	managerUp
	managerDown
)

// leaseWatch times the manager's lease on the agent's own clock. It never reads the times in the
// lease, so no skew between machines matters.
type leaseWatch struct {
	mu    sync.Mutex
	state liveness
	// version is the lease's resourceVersion, which has been the same at every read from since on.
	version string
	since   time.Time
}

func (w *leaseWatch) verdict() liveness {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

// observe takes in one read of the lease.
func (w *leaseWatch) observe(version string, err error, now time.Time, timeout time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err):
		// A manager that elects no leader has no lease.
		w.state, w.version = managerUp, ""
	case err != nil:
		// While the API server is out of reach, no manager can renew either.
		w.since = time.Time{}
	case version != w.version:
		if w.version != "" {
			w.state = managerUp
		}
		w.version, w.since = version, now
	case w.since.IsZero():
		w.since = now
	case now.Sub(w.since) >= timeout:
		w.state = managerDown
	}
}

// watchLease reads the lease now and then. A watch would bring every renewal to every node.
func (a *Agent) watchLease(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(a.readLease(ctx)):
		}
	}
}

// readLease returns the time until the next read.
func (a *Agent) readLease(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var lease coordinationv1.Lease
	err := a.live.Get(ctx, client.ObjectKey{Namespace: a.Namespace, Name: managerLease}, &lease)
	if client.IgnoreNotFound(err) != nil {
		log.FromContext(ctx).V(1).Info("Cannot read the manager's lease", "error", err.Error())
	}
	a.manager.observe(lease.ResourceVersion, err, time.Now(), a.ManagerTimeout)
	if err == nil && a.manager.verdict() != managerUp {
		// So that the manager's return shows soon.
		return a.ManagerTimeout / 6
	}
	return a.ManagerTimeout / 2
}

package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
)

var (
	moves = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "berth_moves_total", Help: "Moves that have ended, by reason: Done, Refused, Aborted or Expired.",
	}, []string{"reason"})
	moveStops = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "berth_move_stop_duration_seconds",
		Help:    "Time from the eviction of a move's pods until they were ready again.",
		Buckets: prometheus.ExponentialBuckets(1, 2, 11),
	})

	movePhase = newGauge("berth_move_phase",
		"1 for the phase of a move that has not ended, or for Waiting while it waits.", "operation", "phase")
	moveCopied = newGauge("berth_move_copied_bytes", "What a move's first pass has copied.", "operation")
	moveSize   = newGauge("berth_move_size_bytes", "What a move's volumes hold.", "operation")
)

// Moved records an operation that has just ended, if it is a move.
func Moved(op *berth.VolumeOperation) {
	if op.Spec.Move == nil {
		return
	}
	moves.WithLabelValues(meta.FindStatusCondition(op.Status.Conditions, berth.ConditionComplete).Reason).Inc()
	if status := op.Status.Move; status != nil && status.StopTime != nil && status.ResumeTime != nil {
		moveStops.Observe(status.ResumeTime.Sub(status.StopTime.Time).Seconds())
	}
}

func collectMove(op *berth.VolumeOperation, gauge func(*prometheus.Desc, int64, ...string)) {
	complete := meta.FindStatusCondition(op.Status.Conditions, berth.ConditionComplete)
	if complete == nil || operation.Finished(op) || (op.Spec.Move == nil && op.Spec.Relocate == nil) {
		return
	}
	phase := berth.ReasonWaiting
	if status := op.Status.Move; status != nil {
		gauge(moveCopied, status.CopiedBytes, op.Name)
		gauge(moveSize, status.TotalBytes, op.Name)
		if complete.Reason != berth.ReasonWaiting || status.Phase != berth.MoveCopying {
			phase = string(status.Phase)
		}
	}
	gauge(movePhase, 1, op.Name, phase)
}

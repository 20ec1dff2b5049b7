package integration

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/operation"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

var _ = Describe("The chart's uninstall hook", func() {
	It("ends a copy that would stop a pod", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		runSet()
		forbidEvictions()
		w.Make(w.NewSnapshot("monday", setClaim, classWith("consistency", "Stop")))
		ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Spec.Reservations[0].Readers).To(ConsistOf(HaveField("Waiting", Not(BeEmpty()))))
		})
		// This install lacks the chart's policy, so the Job is kept from completing in another way.
		own := *w.Kit
		own.Namespace = sim.Namespace
		hook := own.NewJob(operation.UninstallHook, "", own.NewClaim("none", "1Mi"))
		hook.Spec.Suspend = new(true)
		w.Make(hook)
		DeferCleanup(func() {
			w.Remove(hook)
			// A manager remembers an uninstall for a while.
			manager.Stop()
		})
		w.AwaitSnapshotError("monday", "^Failed: .*Berth is being uninstalled")
		kit.Await(&own, hook.Name, func(g Gomega, job *batchv1.Job) {
			g.Expect(job.Annotations).To(HaveKey(operation.UninstallAnnotation))
		})
	})
})

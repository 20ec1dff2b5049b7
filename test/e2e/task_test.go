//go:build lab

package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
)

// countingJob notes each of its runs in its volume, and ends once a file named done is there.
func countingJob(onTerm string) *kit.Task {
	script := fmt.Sprintf(`trap %q TERM; echo run >>/data/runs; until [ -e /data/done ]; do sleep 1 & wait; done`, onTerm)
	return k.Task("job").On("node2").Volume("data", "10Mi").Once(script).With(func(s *kit.Spec) {
		s.Retention.WhenSucceeded = berth.Delete
		s.Template.Spec.TerminationGracePeriodSeconds = ptr.To[int64](10)
	})
}

func awaitRuns(runs int) {
	GinkgoHelper()
	k.Soon(func(g Gomega) { g.Expect(try("job-0", "wc -l </data/runs")).To(Equal(fmt.Sprint(runs))) })
}

var _ = Describe("A task on real kubelets", func() {
	It("makes pods ever more slowly while the kubelet rejects them, and that is no failure", func() {
		t := k.Task("job").On("node2").Volume("data", "10Mi").Once("exit 0").With(func(s *kit.Spec) {
			forbidden := []corev1.Sysctl{{Name: "kernel.msgmax", Value: "65536"}}
			s.Template.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: forbidden}
		}).Create()
		// A wait runs from a pod's start, so on a busy machine the shorter ones are over before they show.
		t.AwaitInstance(0, HaveField("Message", MatchRegexp("[5-8] pods in a row did not last")))
		k.AwaitEvent(k.Namespace, "SysctlForbidden", "kernel.msgmax")
		t.Change(func(s *kit.Spec) { s.Template.Spec.SecurityContext = nil }).Await(berth.ReasonCompleted)
	})

	It("runs a job again on its data when it is stopped from outside and exits with 0", func() {
		t := countingJob("exit 0").Run()
		awaitRuns(1)
		k.Must(k.Client.SubResource("eviction").Create(ctx, k.Pod("job-0"), &policyv1.Eviction{}))
		awaitRuns(2)
		killSandbox(node2, "job-0")
		awaitRuns(3)

		id := k.VolumeID("job-0.data")
		in("job-0", "(sleep 1; touch /data/done) >/dev/null 2>&1 &")
		t.Await(berth.ReasonCompleted)
		k.AwaitVolume(id, "")
	})

	It("counts neither a dead sandbox nor a reboot as a failure of the work", func() {
		t := countingJob("exit 1").With(func(s *kit.Spec) {
			pod := &s.Template.Spec
			pod.RestartPolicy = corev1.RestartPolicyOnFailure
			for i := range 3 {
				more := pod.Containers[0]
				more.Name = fmt.Sprint("more", i)
				pod.Containers = append(pod.Containers, more)
			}
		}).Run()
		awaitRuns(4)
		killSandbox(node2, "job-0")
		awaitRuns(8)
		kit.Await(k, "job-0", runsAgain)
		in("job-0", "sync")
		reboot(node2)
		awaitRuns(12)
		t.Await(berth.ReasonReady)
	})

	It("keeps the end of a failed instance's log", func() {
		const script = `echo >>/data/runs; seq 5000; echo out of luck in run $(wc -l </data/runs)
			until rm /data/done 2>/dev/null; do sleep 1; done; exit 3`
		t := k.Task("job").Volume("data", "10Mi").Once(script).With(func(s *kit.Spec) {
			s.BackoffLimit, s.Template.Spec.RestartPolicy = ptr.To[int32](1), corev1.RestartPolicyOnFailure
		}).Create()
		// The kubelet reads the log when it sees the exit, whether or not the runtime has written all of it.
		for _, lastLine := range []string{"in run 1", "in run 2"} {
			k.Soon(func(g Gomega) {
				g.Expect(l.Kubectl(ctx, "--namespace", k.Namespace, "logs", "job-0")).To(HaveSuffix(lastLine))
			})
			in("job-0", "(sleep 1; touch /data/done) >/dev/null 2>&1 &")
		}
		Expect(t.Await(berth.ReasonBackoffLimitExceeded)).To(ContainSubstring("exit with 3"))
		k.Soon(func(g Gomega) { g.Expect(k.Pods()).To(BeEmpty()) })
		log := kubectl("get", "statefultask/job", "-o", "jsonpath={.status.instances[0].log}")
		Expect(log).To(HaveSuffix("5000\nout of luck in run 2"))
	})

	It("starts a pod with a generic ephemeral volume", func() {
		k.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) {
			scratch := k.NewJob("", "", k.NewClaim("run", "10Mi")).Spec.Template.Spec
			s.Template.Spec.Volumes = scratch.Volumes
			s.Template.Spec.Containers[0].VolumeMounts = scratch.Containers[0].VolumeMounts
		}).Run()
		Expect(k.Claims()).To(ConsistOf("db-0.data", "db-0-run"))
	})

	It("leaves the modes in a volume alone when a pod with fsGroup starts again", func() {
		k.Task("db").Volume("data", "10Mi").With(func(s *kit.Spec) {
			s.Template.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: ptr.To[int64](999)}
		}).Run()
		in("db-0", "touch /data/key; chmod 600 /data/key")
		k.Remove(k.Pod("db-0"))
		Expect(in("db-0", "stat -c '%a %g' /data/key")).To(Equal("600 999"))
	})
})

package integration

import (
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	luajson "layeh.com/gopher-json"
	"sigs.k8s.io/yaml"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
	"berth.dev/berth/test/tools"
)

// health runs the check for an object in Argo CD's own interpreter, with no more of Lua's libraries than it opens.
func health(kind, name string) string {
	GinkgoHelper()
	var settings corev1.ConfigMap
	text, err := os.ReadFile(tools.In("config", "argocd", "health.yaml"))
	w.Must(err)
	w.Must(yaml.Unmarshal(text, &settings))
	object, err := cluster.Kubectl("", "get", kind, name, "-n", w.Namespace, "-o", "json")
	w.Must(err)

	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	value, err := luajson.Decode(state, []byte(object))
	w.Must(err)
	state.SetGlobal("obj", value)
	w.Must(state.DoString(settings.Data["resource.customizations.health.berth.dev_"+kind]))
	Expect(state.GetField(state.Get(-1), "message").Type()).To(Equal(lua.LTString))
	return state.GetField(state.Get(-1), "status").String()
}

var _ = Describe("Argo CD's health checks", func() {
	It("follow a pool and its tasks", func() {
		w.DiskPool.Spec.Disks = w.DiskPool.Spec.Disks[:1]
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		Expect(health("DiskPool", w.Pool)).To(Equal("Healthy"))
		db := w.Task("db").Volume("data", "60Mi").Run()
		w.Task("waits").Volume("data", "60Mi").Create().Await(berth.ReasonInsufficientCapacity)
		w.Task("huge").Volume("data", "1Gi").Create().Await(berth.ReasonNoMatchingDisk)
		w.Task("done").Volume("data", "1Mi").Once("exit 0").Create().Await(berth.ReasonCompleted)
		w.Task("failed").Volume("data", "1Mi").Once("exit 1").Create().Await(berth.ReasonBackoffLimitExceeded)
		w.Task("paused").Volume("data", "1Mi").With(func(s *kit.Spec) { s.Suspend = true }).
			Create().Await(berth.ReasonSuspended)
		for name, want := range map[string]string{
			"db": "Healthy", "waits": "Progressing", "huge": "Degraded", "done": "Healthy", "failed": "Degraded",
			"paused": "Suspended",
		} {
			Expect(health("StatefulTask", name)).To(Equal(want), name)
		}

		DeferCleanup(n.SetDown, false)
		w.Must(n.SetDown(true))
		db.Await(berth.ReasonNodeLost)
		w.AwaitPool(HaveField("Reason", berth.ReasonDisksUnhealthy))
		Expect([]string{health("StatefulTask", "db"), health("DiskPool", w.Pool)}).To(HaveEach("Degraded"))

		manager.Stop()
		db.Change(kit.Touch("unseen"))
		Expect(health("StatefulTask", "db")).To(Equal("Progressing"))
	})
})

package integration

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

// applyOperation applies one that is named after the world.
func applyOperation(spec string, args ...any) (string, error) {
	const manifest = "{apiVersion: berth.dev/v1alpha1, kind: VolumeOperation, metadata: {name: %s}, spec: {%s}}"
	return apply(fmt.Sprintf("---\n"+manifest, w.Namespace, fmt.Sprintf(spec, args...)))
}

func awaitOperation(condition string) *berth.VolumeOperation {
	kubectl("wait", "--for=condition="+condition, "--timeout=90s", "volumeoperation/"+w.Namespace)
	return kit.Await[berth.VolumeOperation](w.Kit, "/"+w.Namespace)
}

func fromNow(d time.Duration) string { return time.Now().Add(d).UTC().Format(time.RFC3339) }

var _ = Describe("A VolumeOperation", func() {
	var n *sim.Node
	BeforeEach(func() { n = w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0] })

	It("can be applied, waited for and listed, cannot be changed, and expires", func() {
		Expect(applyOperation("cordon: {node: %s, disk: /mnt/p}", n.Name)).To(ContainSubstring("created"))
		op := awaitOperation(berth.ConditionComplete)
		Expect(ledgerOf(n).Spec.Cordons).To(HaveLen(1))
		Expect(cluster.Kubectl("", "get", "volumeoperations", op.Name)).
			To(MatchRegexp(`Cordon +/mnt/p on %s +True +Done`, n.Name))
		out, _ := applyOperation("cordon: {node: %s, disk: /mnt/p, lift: true}", n.Name)
		Expect(out).To(ContainSubstring("cannot be changed"))

		op.Status.CompletionTime.Time = time.Now().Add(-25 * time.Hour)
		w.Must(w.Client.Status().Update(w.Ctx, op))
		w.AwaitGone(op)
	})

	It("is refused at apply unless it holds one whole action", func() {
		const volumes = "{node: a, volumes: [v-0123456789abcdef0123]}"
		limit := "notAfter: '" + fromNow(time.Hour) + "', "
		for spec, want := range map[string]string{
			"":                  "exactly one",
			"purge: " + volumes: "write notAfter",
			limit + "purge: " + volumes + ", forget: " + volumes:       "exactly one",
			limit + "purge: {node: a, volumes: []}":                    "at least 1",
			limit + "purge: {node: a/b, volumes: [../x]}":              "should match",
			"notAfter: '2030-01-31t18:00:00z', purge: " + volumes:      "notAfter",
			limit + "restore: {claim: c, toTask: true, volumes: [{}]}": "Required value",
		} {
			out, err := applyOperation("%s", spec)
			Expect(err).To(HaveOccurred(), spec)
			Expect(out).To(ContainSubstring(want), spec)
		}
	})

	It("erases nothing when it is applied after its notAfter", func() {
		id := trashed("data", "10Mi")
		_, err := applyOperation("notAfter: '%s', purge: {node: %s, volumes: [%s]}", fromNow(-time.Minute), n.Name, id)
		w.Must(err)
		failed := meta.FindStatusCondition(awaitOperation(berth.ConditionFailed).Status.Conditions, berth.ConditionFailed)
		Expect(failed.Reason).To(Equal(berth.ReasonExpired))
		Expect(ledgerOf(n).Spec.Reservations).To(ConsistOf(HaveField("Release.Action", berth.ActionTrash)))
	})

	It("finishes a restore whose command gave up while the manager was down", func() {
		id := used("data", "10Mi")
		tenant := w.Tenant("data")
		w.Remove(w.Claim("data"))
		w.AwaitVolume(id, berth.VolumeTrashed)
		manager.Stop()
		out, code := w.Plugin("", "restore", id, "--timeout=1ms")
		Expect(out).To(ContainSubstring("goes on by itself"))
		Expect(code).To(Equal(cli.ExitError))
		Expect(w.Claims()).To(BeEmpty())
		manager.Start()
		Expect(w.Tenant("data")).To(Equal(tenant))
	})

	It("says why a restore's claim was refused, and leaves the volume in the trash", func() {
		id := trashed("data", "10Mi")
		out, code := w.Plugin("", "restore", id, "-n", "absent")
		Expect(out).To(ContainSubstring(`namespaces "absent" not found`))
		Expect(code).To(Equal(cli.ExitError))
		Expect(w.Holdings()).To(HaveKeyWithValue(id, berth.VolumeTrashed))
	})
})

var _ = Describe("A ledger", func() {
	It("has a spec that only the manager changes, and can be labelled, deleted and restored", func() {
		n := w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0]
		id := used("data", "10Mi")
		ledger := "diskledger/" + n.Name
		for _, patch := range []string{`{"spec":{"cordons":["d-1"]}}`, `{"spec":null}`} {
			out, err := cluster.Kubectl("", "patch", ledger, "--type=merge", "-p", patch)
			Expect(fmt.Sprint(out, err)).To(ContainSubstring("only Berth's manager changes"))
		}
		kit.Edit(w.Kit, ledgerOf(n), func(l *berth.DiskLedger) { l.Annotations = map[string]string{"example.com/a": "b"} })
		kubectl("label", ledger, "example.com/note=kept")

		By("letting the garbage collector take its own finalizer off")
		backup := ledgerOf(n)
		manager.Stop()
		kubectl("delete", ledger, "--cascade=foreground", "--timeout=1m")
		backup.ResourceVersion, backup.UID = "", ""
		w.Make(backup)
		manager.Start()
		ledgerOf(n, func(g Gomega, l *berth.DiskLedger) {
			g.Expect(l.Scanned()).To(BeTrue())
			g.Expect(l.Spec.Reservations).To(ConsistOf(HaveField("ID", BeEquivalentTo(id))))
		})
	})
})

//go:build lab

package upgrade

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/lab"
)

// hold is what keeps the release from taking a flight past its phase. None of them is a race.
type hold int

const (
	// slowData is more than the pool's rate lets through before the upgrade.
	slowData hold = iota
	// slowPod outlives SIGTERM until it is let go.
	slowPod
	// cutNetwork parts the agents once the copy has caught up, and then lets the pod stop.
	cutNetwork

	// In the others an admission policy refuses one write, as if the manager had died just before it.

	noClosing
	noStopping
	noLastPass
	noGiving
	noOpening
	noDeletingPV
	noCreatingPV
)

const (
	// bulkMebibytes take over eight minutes at slowRate.
	bulkMebibytes = 32
	slowRate      = `"64Ki"`
	// A pod has shortGrace seconds to note its stop, or longGrace if it is to linger.
	shortGrace, longGrace = 15, 600
	// lingerFile keeps a pod that has it from ending.
	lingerFile = "/dev/shm/linger"
	// island is the node whose agent cutNetwork parts from the others.
	island    = "node2"
	islandCut = "FORWARD -p tcp -s 10.244.0.0/16 -d 10.244.0.0/16 -j REJECT --reject-with tcp-reset"
)

func setMoveLimits(limits string) {
	kubectl("patch", "diskpool/local", "--type=merge", "-p", `{"spec":{"moves":`+limits+`}}`)
}

// slowCopies also gives every flight a turn. After any edit, a pool admits nothing until its agents have looked again.
func slowCopies() {
	setMoveLimits(`{"maxPerNode":16,"maxBytesPerSecond":` + slowRate + `}`)
	kit.Await(k, "/local", func(g Gomega, p *berth.DiskPool) {
		g.Expect(p.Status.Conditions).To(ConsistOf(
			And(HaveField("ObservedGeneration", p.Generation), Not(HaveField("Reason", berth.ReasonDiscovering)))))
	})
}

// freeCopies has its effect when the agents are upgraded, since a pass keeps the rate that it began with.
func freeCopies() {
	setMoveLimits(`{"maxBytesPerSecond":null}`)
	k.Soon(func(g Gomega) {
		g.Expect(kubectl("get", "diskledgers", "-o", "jsonpath={..readers[*].bytesPerSecond}")).To(BeEmpty())
	})
}

func cutIsland()  { on(island, "iptables -w -I "+islandCut) }
func joinIsland() { on(island, "iptables -w -D "+islandCut) }

// letGo ends the pods that linger for a hold.
func letGo(h hold) {
	for _, f := range heldBy(h) {
		kubectl("exec", f.pod(), "--", "rm", lingerFile)
	}
}

func heldBy(h hold) []*flight {
	return slices.DeleteFunc(slices.Clone(flights), func(f *flight) bool { return f.hold != h })
}

// claimsHeldBy is a list in CEL.
func claimsHeldBy(h hold) string {
	var claims []string
	for _, f := range heldBy(h) {
		claims = append(claims, f.claim())
	}
	return celList(claims)
}

func celList(items []string) string {
	text, err := json.Marshal(items)
	k.Must(err)
	return string(text)
}

// refuseWrites puts the policy's holds in force, and returns its objects. It spares the pods of any later manager.
func refuseWrites() []client.Object {
	const podName = "request.userInfo.extra[?'authentication.kubernetes.io/pod-name']"
	managers := strings.Fields(kubectl("get", "pods", "-n", lab.Namespace, "-l", "app.kubernetes.io/component=manager",
		"-o", "jsonpath={.items[*].metadata.name}"))
	noReservation := func(h hold, test string) admissionv1.Validation {
		const form = "request.kind.kind != 'DiskLedger' || " +
			"!object.spec.?reservations.orValue([]).exists(r, r.claim.?name.orValue('') in %s && (%s))"
		return admissionv1.Validation{Expression: fmt.Sprintf(form, claimsHeldBy(h), test), Message: "held"}
	}
	noPV := func(h hold, operation, object string) admissionv1.Validation {
		const form = "request.kind.kind != 'PersistentVolume' || request.operation != '%s' || !(%s.spec.claimRef.name in %s)"
		return admissionv1.Validation{Expression: fmt.Sprintf(form, operation, object, claimsHeldBy(h)), Message: "held"}
	}
	inPhase := func(phase string) string {
		return fmt.Sprintf("(has(r.move) && r.move.phase == '%[1]s') || r.?readers.orValue([]).exists(x, x.phase == '%[1]s')",
			phase)
	}
	rule := func(group, resource string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
		return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: operations,
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
		}}
	}

	named := metav1.ObjectMeta{Name: "holds"}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{
			rule("berth.dev", "diskledgers", admissionv1.Update),
			rule("", "persistentvolumes", admissionv1.Create, admissionv1.Delete),
		}},
		MatchConditions: []admissionv1.MatchCondition{{
			Name: "not-a-later-manager",
			Expression: fmt.Sprintf("!has(request.userInfo.extra) || %s.orValue([]).all(p, p in %s)",
				podName, celList(managers)),
		}},
		Validations: []admissionv1.Validation{
			noReservation(noClosing, inPhase("Closing")),
			noReservation(noStopping, inPhase("Stopping")),
			noReservation(noLastPass, inPhase("LastPass")),
			noReservation(noGiving, inPhase("Given")),
			noReservation(noOpening, "has(r.move) && r.move.phase == 'Given' && r.move.to.volume == r.id"),
			noPV(noDeletingPV, "DELETE", "oldObject"),
			noPV(noCreatingPV, "CREATE", "object"),
		},
	}}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named}
	binding.Spec.PolicyName = policy.Name
	binding.Spec.ValidationActions = []admissionv1.ValidationAction{admissionv1.Deny}
	k.Make(policy, binding)

	held := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: heldBy(noDeletingPV)[0].pv}}
	k.Soon(func(g Gomega) {
		g.Expect(k.Client.Delete(ctx, held, client.DryRunAll)).To(MatchError(HaveSuffix("held")))
	})
	return []client.Object{binding, policy}
}

// sighting is how far the release has come with a flight.
type sighting struct {
	// phase is that of the source's move or reader.
	phase string
	// target is partial, whole or committed.
	target string
	noPV   bool
}

const (
	partial   = "partial"
	whole     = "whole"
	committed = "committed"
)

// releasedLedger is what the tests read of a ledger as the release stores it, whatever the ledger is today.
type releasedLedger struct {
	Spec struct {
		Reservations []struct {
			ID, State string
			Move      *releasedOrder
			Readers   []releasedOrder
		}
	}
	Status struct {
		Volumes []struct {
			ID, State string
			Copy      struct{ Token string }
		}
	}
}

type releasedOrder struct {
	Phase string
	To    struct{ Volume string }
}

// sight looks at every flight at once.
func sight() map[*flight]sighting {
	var ledgers struct{ Items []releasedLedger }
	k.Must(json.Unmarshal([]byte(kubectl("get", "diskledgers", "-o", "json")), &ledgers))
	orders, targets := map[string]releasedOrder{}, map[string]string{}
	for _, ledger := range ledgers.Items {
		for _, v := range ledger.Status.Volumes {
			targets[v.ID] = partial
			if v.State == "Made" || v.Copy.Token != "" {
				targets[v.ID] = whole
			}
		}
		for _, r := range ledger.Spec.Reservations {
			if r.State == "Committed" {
				targets[r.ID] = committed
			}
			if r.Move != nil {
				orders[r.ID] = *r.Move
			} else if len(r.Readers) > 0 {
				orders[r.ID] = r.Readers[0]
			}
		}
	}
	pvs := strings.Fields(kubectl("get", "pv", "-o", "jsonpath={.items[*].metadata.name}"))
	seen := map[*flight]sighting{}
	for _, f := range flights {
		order := orders[f.source]
		seen[f] = sighting{order.Phase, targets[order.To.Volume], !slices.Contains(pvs, f.pv)}
	}
	return seen
}

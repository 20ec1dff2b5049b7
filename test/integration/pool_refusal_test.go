package integration

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/sim"
)

const poolPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [%[2]s, configmaps]}]
  validations: [{expression: "%[3]s", message: not on my watch}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

var _ = DescribeTable("A pool's status has the API server's refusal of", func(resource, kind string) {
	allowed := strings.ReplaceAll(
		"!(object.metadata.name + '-').startsWith('POOL-') && "+
			"object.metadata.?labels[?'berth.dev/pool'].orValue('') != 'POOL'",
		"POOL", w.Pool)
	policy := fmt.Sprintf(poolPolicy, w.Pool, resource, allowed)
	lift := func() {
		out, err := cluster.Kubectl(policy, "delete", "--ignore-not-found", "-f", "-")
		Expect(err).NotTo(HaveOccurred(), out)
	}
	out, err := cluster.Kubectl(policy, "create", "-f", "-")
	Expect(err).NotTo(HaveOccurred(), out)
	DeferCleanup(lift)
	w.Soon(func(g Gomega) {
		out, _ := cluster.Kubectl("", "create", "configmap", w.Pool, "--dry-run=server")
		g.Expect(out).To(ContainSubstring("not on my watch"))
	})

	w.Add(sim.Disks{"/mnt/p": 100, "/mnt/m": 100})
	w.Make(w.DiskPool)
	w.AwaitPool(because(berth.ReasonCreateRefused, "not on my watch"), HaveField("Message", ContainSubstring(kind)))
	lift()
	w.AwaitPool(HaveField("Reason", berth.ReasonReady))
},
	Entry("its class", "storageclasses", "StorageClass"),
	Entry("its published capacity", "csistoragecapacities", "CSIStorageCapacity"),
	Entry("a ledger", "diskledgers", "DiskLedger"),
)

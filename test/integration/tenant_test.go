package integration

import (
	"maps"
	"os"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
	"berth.dev/berth/test/tools"
)

// userWith returns a kit for a new namespace that acts as a user who has one built-in role there.
func userWith(role string) *kit.Kit {
	k := cluster.NewKit(kit.Kit{Gomega: Default}, w.Namespace+"-"+role)
	k.Make(&rbacv1.RoleBinding{
		ObjectMeta: k.Meta("user"),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "tenant"}},
	})
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate.UserName = "tenant"
	var err error
	k.Client, err = client.New(config, client.Options{Scheme: kit.Scheme()})
	w.Must(err)
	k.Pool = w.Pool
	w.Soon(func(g Gomega) {
		g.Expect(k.Client.List(k.Ctx, &berth.StatefulTaskList{}, client.InNamespace(k.Namespace))).To(Succeed())
	})
	return k
}

var _ = Describe("A user confined to one namespace", func() {
	BeforeEach(func() { w.Open(sim.Disks{"/mnt/p": 100}) })

	It("may view or edit tasks by the built-in roles, and nothing that is cluster-wide", func() {
		viewer, admin := userWith("view"), userWith("admin")
		Expect(viewer.Client.Create(w.Ctx, viewer.Task("db").Volume("data", "1Mi").StatefulTask)).
			To(MatchError(ContainSubstring("forbidden")))
		t := admin.Task("db").Volume("data", "1Mi").Run()
		Expect(admin.Client.Status().Update(w.Ctx, t.StatefulTask)).To(MatchError(ContainSubstring("forbidden")))
		for _, list := range []client.ObjectList{
			&berth.DiskLedgerList{}, &berth.DiskPoolList{}, &berth.VolumeOperationList{}, &corev1.PersistentVolumeList{},
		} {
			Expect(admin.Client.List(w.Ctx, list)).To(MatchError(ContainSubstring("forbidden")))
		}
	})

	It("cannot read, take or erase another's volume through tasks, labels or annotations", func() {
		w.Task("db").Volume("data", "10Mi").Run()
		victim, tenant, trash := w.PV("db-0.data"), w.Tenant("db-0.data"), trashed("old", "10Mi")
		user := userWith("edit")

		data := user.Task("").Volume("data", "10Mi").Spec.Volumes[0]
		forged := claims.New(user.Namespace, claims.Instance{Task: "db"}, data)
		forged.Spec.VolumeName = victim.Name
		forged.Annotations = map[string]string{
			volume.AnnBindCompleted:      "yes",
			berth.AnnotationReleaseOrder: string(berth.CauseWhenDeleted),
			berth.AnnotationSupersededBy: "1",
		}
		user.Make(forged, user.NewClaim("thief", "10Mi", berth.AnnotationRestoredFrom, trash), user.NewPod("thief", "thief"))
		t := user.Task("db").Volume("data", "10Mi").With(erasing).Run()
		w.AwaitEvent(user.Namespace, berth.ReasonProvisioning, "waits for kubectl berth restore")
		user.Remove(t.StatefulTask)
		Expect(user.Claims()).To(ContainElement(forged.Name), "no policy takes a claim that the task did not make")
		user.Remove(forged)
		user.Soon(func(g Gomega) { g.Expect(user.Holdings()).To(BeEmpty()) })

		Expect(w.PV("db-0.data").Annotations).To(Equal(victim.Annotations))
		Expect(w.Tenant("db-0.data")).To(Equal(tenant))
		out, code := w.Plugin("", "restore", trash)
		Expect(code).To(BeZero(), out)
		w.Claim("old")
		Expect(kit.Await[corev1.PersistentVolumeClaim](user, "thief").Spec.VolumeName).To(BeEmpty())
	})

	It("gets no pod that Pod Security would refuse, and no control character into a message", func() {
		user := userWith("edit")
		kubectl("label", "namespace", user.Namespace, "pod-security.kubernetes.io/enforce=baseline")
		t := user.Task("root").Volume("data", "1Mi").With(func(s *kit.Spec) {
			s.Template.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: ptr.To(true)}
		}).Create()
		Expect(t.Await(berth.ReasonCreateRefused)).To(ContainSubstring("violates PodSecurity"))
		Expect(append(user.Pods(), user.Claims()...)).To(BeEmpty())

		message := user.Task("loud").Volume("data", "1Mi").At("(\x1b[2J\n%n").Create().Await(berth.ReasonInvalidSpec)
		out, _ := w.Plugin("", "explain", "loud", "-n", user.Namespace)
		Expect(message + strings.TrimSpace(out)).NotTo(MatchRegexp("[\x00-\x09\x0b-\x1f]|%!"))
	})
})

// usedElsewhere are the grants that no request here can show in use.
var usedElsewhere = []string{
	// The lease and the metrics endpoint belong to the commands, which the lab runs.
	"leases", "tokenreviews", "subjectaccessreviews",
	// The API server checks this one itself when an owner reference blocks deletion.
	"statefultasks/finalizers",
	// And these when an object that exists is given an owner.
	"berth-manager delete services", "berth-manager delete poddisruptionbudgets",
}

// requestsEntry names the part of Ginkgo's report in which each of the suite's processes lists what Berth asked for.
const requestsEntry = "requests"

var _ = AfterSuite(func() {
	traffic.mu.Lock()
	defer traffic.mu.Unlock()
	AddReportEntry(requestsEntry, strings.Join(slices.Collect(maps.Keys(traffic.used)), "\n"), ReportEntryVisibilityNever)
})

func requestsIn(report Report) (used []string) {
	for _, spec := range report.SpecReports {
		for _, entry := range spec.ReportEntries {
			if entry.Name == requestsEntry {
				used = append(used, strings.Split(entry.StringRepresentation(), "\n")...)
			}
		}
	}
	return used
}

var _ = ReportAfterSuite("Every verb in the roles is one that the code uses", func(report Report) {
	if !report.SuiteSucceeded || report.PreRunStats.SpecsThatWillRun < report.PreRunStats.TotalSpecs {
		return
	}
	used := requestsIn(report)
	var unused []string
	for _, name := range []string{"manager", "agent"} {
		text, err := os.ReadFile(tools.In("config", "rbac", name+".yaml"))
		Expect(err).NotTo(HaveOccurred())
		for document := range strings.SplitSeq(string(text), "---\n") {
			var role rbacv1.ClusterRole
			Expect(yaml.Unmarshal([]byte(document), &role)).To(Succeed())
			for _, rule := range role.Rules {
				unused = append(unused, unusedGrants(role.Name, rule, used)...)
			}
		}
	}
	Expect(unused).To(BeEmpty())
})

func unusedGrants(role string, rule rbacv1.PolicyRule, requests []string) (grants []string) {
	for _, resource := range rule.Resources {
		for _, verb := range rule.Verbs {
			// An informer lists only where the API server cannot stream, and a recorder patches only a repeat.
			stand := map[string]string{"list": "watch"}[verb]
			if resource == "events" {
				stand = "create"
			}
			grant := role + " " + verb + " " + resource
			used := slices.Contains(requests, grant) || slices.Contains(requests, role+" "+stand+" "+resource)
			if !used && !slices.Contains(usedElsewhere, resource) && !slices.Contains(usedElsewhere, grant) {
				grants = append(grants, grant)
			}
		}
	}
	return grants
}

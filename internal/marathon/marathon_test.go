package marathon

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

func converted(input []byte) (*Converter, error) {
	c := &Converter{options: Options{Pool: "local", Image: "stand-in"}}
	text, err := ReadText(bytes.NewReader(input))
	if err == nil {
		err = c.Add(text)
	}
	return c, err
}

func fixture(g Gomega, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	g.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func TestAGroupIsCarriedOverAndTheRestIsNamed(t *testing.T) {
	g := NewWithT(t)
	c, err := converted([]byte(fixture(g, "shop.json")))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.workloads).To(HaveLen(3))
	front, orders, index := c.workloads[0], c.workloads[1], c.workloads[2]
	g.Expect([]string{front.name, orders.name, index.name}).
		To(Equal([]string{"shop-front", "shop-store-orders", "shop-store-index"}))
	g.Expect(front.manifest()).To(ContainSubstring(`"kind":"Deployment"`))

	v, container := orders.spec.Volumes[0], orders.pod().Containers[0]
	g.Expect([]string{v.Size.String(), v.MaxDiskSize.String()}).To(Equal([]string{"2Gi", "4Gi"}))
	g.Expect(v.Types).To(ConsistOf(berth.DiskMount))
	g.Expect(v.DiskPath).To(Equal(&berth.DiskPathFilter{MatchRegex: "/mnt/fast.*", ExcludeRegex: ".*9"}))
	g.Expect(container.VolumeMounts).To(ContainElements(
		corev1.VolumeMount{Name: "state", MountPath: "/var/lib/orders"},
		corev1.VolumeMount{Name: "state", MountPath: sandbox + "/state"}))
	g.Expect(container.Env).To(ContainElements(
		corev1.EnvVar{Name: "MODE", Value: "fast"}, corev1.EnvVar{Name: "PORT_GOSSIP", Value: "7000"}))
	g.Expect(container.Ports).To(HaveLen(2))
	g.Expect(container.Resources.Requests.Cpu().String()).To(Equal("250m"))
	g.Expect(container.StartupProbe.FailureThreshold).To(BeEquivalentTo(5))
	g.Expect(orders.spec.Spread).
		To(Equal([]berth.SpreadRule{{TopologyKey: corev1.LabelHostname, Max: 1}, {TopologyKey: "rack", Max: 4}}))
	g.Expect(orders.spec.MaxUnavailable).To(BeEquivalentTo(3))
	g.Expect(orders.spec.Residency).To(BeZero())
	g.Expect(orders.notes).To(ConsistOf(
		ContainSubstring("container.docker.parameters"), ContainSubstring("healthChecks[1]"), ContainSubstring("TOKEN"),
		ContainSubstring("r[0-9]"), ContainSubstring("not valid RE2"), ContainSubstring("RELAUNCH_AFTER_TIMEOUT"),
	))

	reader := index.pod().Containers[1]
	g.Expect(index.spec.Volumes[0].Types).To(Equal([]berth.DiskType{berth.DiskRoot}))
	g.Expect(reader.Image).To(Equal("stand-in"))
	g.Expect(reader.Env).To(ContainElement(corev1.EnvVar{Name: "EP_HOST_API", Value: "10000"}))
	g.Expect(reader.VolumeMounts).
		To(ContainElement(corev1.VolumeMount{Name: "segments", MountPath: sandbox + "/in", ReadOnly: true}))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	g := NewWithT(t)
	plain := fixture(g, "notes.json")
	manifests := func(input string) []byte {
		c, err := converted([]byte(input))
		g.Expect(err).NotTo(HaveOccurred())
		text, err := c.Manifests(false)
		g.Expect(err).NotTo(HaveOccurred())
		return text
	}
	variants := []string{
		"\ufeff" + plain, strings.ReplaceAll(plain, "\n", "\r\n"), "[" + plain + "]", `{"apps": [` + plain + `]}`,
		`{"app": {"version": "2020-01-01", "tasks": [{"host": "a"}], "user": null, ` + plain[1:] + `}`,
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for _, mark := range []unicode.BOMPolicy{unicode.UseBOM, unicode.IgnoreBOM} {
			wide, err := unicode.UTF16(order, mark).NewEncoder().String(plain)
			g.Expect(err).NotTo(HaveOccurred())
			variants = append(variants, wide)
		}
	}
	for _, variant := range variants {
		g.Expect(manifests(variant)).To(Equal(manifests(plain)))
	}
	g.Expect(manifests(plain)).To(ContainSubstring("$$(echo $$PORT_WEB)"),
		"Kubernetes must not expand what is the shell's")
}

func TestBadInputNamesItsCause(t *testing.T) {
	withVolume := func(volume, rest string) string {
		return `{"id": "a", "cmd": "x", "container": {"volumes": [{"containerPath": "d", ` + volume + `}]}` + rest + `}`
	}
	for input, cause := range map[string]string{
		"":                          "no Marathon app",
		"{\n\"id\": \"a\",\n}":      "line 3",
		`{"id": "a", "cmd": "x"`:    "not valid JSON",
		"{\"id\": \"caf\xe9\"}":     "not UTF-8",
		strings.Repeat(" ", 17<<20): "larger than 16 MiB",
		strings.Repeat("[", 99) + strings.Repeat("]", 99): "nested",
		`{"cmd": "x"}`:                        `no "id"`,
		`{"id": "a", "cmd": "x", "cmd": "y"}`: "duplicate field",

		`{"id": "a", "cmd": "x", "cpus": "n/a"}`:   "cpus must be a number, not this \"n/a\"",
		`{"id": "a", "cmd": "x", "ports": [80.5]}`: "ports must be a whole number",

		`{"apiVersion": "v1", "kind": "Pod"}`:                                                      "Kubernetes manifest",
		`[{"id": "a/b", "cmd": "x"}, {"id": "a-b", "cmd": "x"}]`:                                   "so would /a/b",
		`{"id": "a", "cmd": "x", "constraints": [["a", "NEAR"]]}`:                                  "unknown operator",
		withVolume(`"mode": "RO", "persistent": {"size": 1}`, ""):                                  "must be RW",
		withVolume(`"persistent": {"size": 1, "maxSize": 2}`, ""):                                  "for type mount",
		withVolume(`"persistent": {"size": 1e30}`, ""):                                             "needs a size",
		withVolume(`"persistent": {"size": 1}`, `, "upgradeStrategy": {"maximumOverCapacity": 1}`): "must be 0",
	} {
		if _, err := converted([]byte(input)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.60q: got %v, want %q", input, err, cause)
		}
	}
}

func TestNumbersAsMarathonTookThem(t *testing.T) {
	g := NewWithT(t)
	manifests := func(ten string) []byte {
		c, err := converted([]byte(strings.ReplaceAll(`{"id": "a", "cmd": "x", "instances": N, "cpus": N, "ports": [N],
			"taskKillGracePeriodSeconds": N, "healthChecks": [{"intervalSeconds": N, "delaySeconds": N}],
			"container": {"volumes": [{"containerPath": "d", "persistent": {"size": N}}]}}`, "N", ten)))
		g.Expect(err).NotTo(HaveOccurred())
		text, err := c.Manifests(false)
		g.Expect(err).NotTo(HaveOccurred())
		return text
	}
	g.Expect(manifests("10")).To(ContainSubstring("initialDelaySeconds: 10"))
	for _, ten := range []string{"10.0", `"10"`, `"10.0"`, "1e1"} {
		g.Expect(manifests(ten)).To(Equal(manifests("10")), ten)
	}
}

func TestAPodsEndpointsAndDelay(t *testing.T) {
	g := NewWithT(t)
	c, err := converted([]byte(`{"id": "a", "containers": [{"name": "c", "healthCheck": {"tcp": {"endpoint": "web-ui"}},
		"endpoints": [{"name": "web-ui", "containerPort": 80, "protocol": ["http", "tcp"]}]}]}`))
	g.Expect(err).NotTo(HaveOccurred())
	container := c.workloads[0].pod().Containers[0]
	g.Expect(container.Env).To(ContainElement(corev1.EnvVar{Name: "ENDPOINT_WEB_UI", Value: "80"}))
	g.Expect(container.Ports).To(ConsistOf(HaveField("Protocol", corev1.ProtocolTCP)))
	g.Expect(container.StartupProbe.InitialDelaySeconds).To(BeEquivalentTo(15))
}

func TestOnlyChoicesAreNamed(t *testing.T) {
	g := NewWithT(t)
	export := `{"id": "/", "version": "2020", "dependencies": [], "apps": [{"id": "a", "cmd": "x", "executor": "",
		"backoffSeconds": 1.0, "backoffFactor": 1.15, "maxLaunchDelaySeconds": 300, "requirePorts": false, "fetch": [ ],
		"killSelection": "YOUNGEST_FIRST", "unreachableStrategy": "disabled", "tasksRunning": 3, "secrets": {},
		"healthChecks": [{"ignoreHttp1xx": false}], "networks": [{"mode": "host"}],
		"residency": {"relaunchEscalationTimeoutSeconds": 3600, "taskLostBehavior": "WAIT_FOREVER"},
		"container": {"volumes": [{"containerPath": "d", "persistent": {"size": 1}}]}}]}`
	c, err := converted([]byte(export))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.Notes).To(BeEmpty())
	c, err = converted([]byte(strings.NewReplacer("1.15", "2", "false}", "true}").Replace(export)))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.Notes).To(ConsistOf(ContainSubstring("backoffFactor"), ContainSubstring("healthChecks[0].ignoreHttp1xx")))
}

func TestOnlyANumberOrRootIsTakenForAUser(t *testing.T) {
	for user, want := range map[string]string{"root": "runAsUser: 0", "1000": "runAsUser: 1000", "root2": ""} {
		g := NewWithT(t)
		c, err := converted([]byte(`{"id": "a", "cmd": "x", "user": "` + user + `",
			"container": {"volumes": [{"containerPath": "d", "persistent": {"size": 10}}]}}`))
		g.Expect(err).NotTo(HaveOccurred())
		text, err := c.Manifests(false)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(regexp.MustCompile("runAsUser: [0-9]+").FindString(string(text))).To(Equal(want), user)
	}
}

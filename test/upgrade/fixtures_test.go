package upgrade

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cli"
	"berth.dev/berth/test/kit"
)

func readFixture(g Gomega, release, name string) []byte {
	data, err := os.ReadFile(fixture(release, name))
	g.Expect(err).NotTo(HaveOccurred())
	return data
}

func storedObjects(g Gomega, release string) (objects []*unstructured.Unstructured) {
	for line := range bytes.Lines(readFixture(g, release, "objects.jsonl")) {
		object := &unstructured.Unstructured{}
		g.Expect(object.UnmarshalJSON(line)).To(Succeed())
		objects = append(objects, object)
	}
	return objects
}

func TestTheReleasesObjectsLoseNothingWhenReadAndWritten(t *testing.T) {
	onEachRelease(t, readAndWrite)
}

func readAndWrite(t *testing.T, release string) {
	g := NewWithT(t)
	scheme, kinds := kit.Scheme(), map[string]int{}
	for _, object := range storedObjects(g, release) {
		if object.GroupVersionKind().GroupVersion() != berth.GroupVersion {
			continue
		}
		kinds[object.GetKind()]++
		// The API server fills these in, and Go leaves them out or writes them another way.
		for _, defaulted := range [][]string{
			{"spec", "minReadySeconds"}, {"spec", "updateStrategy", "partition"}, {"spec", "oversubscriptionPercent"},
		} {
			unstructured.RemoveNestedField(object.Object, defaulted...)
		}
		durations := map[string]bool{"startTimeout": true, "eraseAfter": true}

		stored, err := object.MarshalJSON()
		g.Expect(err).NotTo(HaveOccurred())
		typed, err := scheme.New(object.GroupVersionKind())
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(json.Unmarshal(stored, typed)).To(Succeed())
		written, err := json.Marshal(typed)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(string(written)).To(holdingAllOf(g, string(stored), durations), object.GetName())
	}
	g.Expect(kinds).To(Equal(map[string]map[string]int{
		firstRelease: {"StatefulTask": 4, "DiskPool": 1, "DiskLedger": 3},
		lastRelease:  {"StatefulTask": 4, "DiskPool": 1, "DiskLedger": 3, "VolumeOperation": 3},
	}[release]))
}

func TestThePluginSaysAllThatTheReleasesDid(t *testing.T) { onEachRelease(t, comparePlugins) }

func comparePlugins(t *testing.T, release string) {
	objects := storedObjects(NewWithT(t), release)
	for _, object := range objects {
		if object.GetKind() == "DiskLedger" {
			// Until its agent is upgraded, each disk's state also says AgentBehind.
			err := unstructured.SetNestedField(object.Object, int64(berth.Protocol), "status", "protocol")
			NewWithT(t).Expect(err).NotTo(HaveOccurred())
		}
	}
	k := &kit.Kit{Ctx: t.Context(), Kubeconfig: serve(t, objects)}
	// The stranded task waits, and the audit finds it and the orphans.
	exitCodes := map[string]int{"explain": cli.ExitNo, "audit": cli.ExitNo}
	for name, args := range listings {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			out, code := k.Plugin("", slices.Concat(args, []string{"-o", "json", "--cache-dir", t.TempDir()})...)
			g.Expect(code).To(Equal(exitCodes[name]), out)
			g.Expect(out).To(holdingAllOf(g, string(readFixture(g, release, name+".json")), prose))
		})
	}
}

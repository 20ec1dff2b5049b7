//go:build lab

package e2e

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/image"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/postgres"
	"berth.dev/berth/test/tools"
)

// The samples are applied as they are. Their images are packed from local programs, under the samples' names.
func loadEtcd() {
	archive := filepath.Join(GinkgoT().TempDir(), "etcd.tar")
	etcd := image.New().Shell().Program("/bin/etcd", tools.Path("etcd")).Program("/bin/etcdctl", tools.Path("etcdctl"))
	k.Must(etcd.Write(archive, "registry.example.com/etcd-with-shell:3.6", runtime.GOARCH))
	k.Must(l.Import(ctx, archive))
}

var _ = Describe("PostgreSQL", func() {
	It("keeps its rows through a pod deletion, a reboot, a rolling update, a growth, and a reinstall of Berth", func() {
		postgres.Server{Lab: l, Kit: k}.ImportImage(GinkgoT().TempDir())
		kubectl("cordon", "node1", "node3")
		kubectl("create", "secret", "generic", "postgres", "--from-literal=password=only-for-this-test")
		kubectl("apply", "-f", tools.In("config", "samples", "postgres.yaml"))
		t := k.Existing("postgres")
		t.Await(berth.ReasonReady)
		kubectl("uncordon", "node1", "node3")
		in("postgres-0", `[ $(id -u) = 999 ]; [ $(readlink $PGDATA/pg_wal) = /pg/wal/log ]`)
		in("postgres-0", `psql -c 'create table steps (n int)'`)
		rows := 0
		survives := func(what string, happen func()) {
			By(what)
			in("postgres-0", `psql -c 'insert into steps select generate_series(1, 1000)'`)
			rows += 1000
			happen()
			t.Await(berth.ReasonReady)
			k.Soon(func(g Gomega) {
				g.Expect(try("postgres-0", `psql -Atc 'select count(*) from steps'`)).To(Equal(fmt.Sprint(rows)))
			})
		}
		unmoved := func(happen func()) func() {
			return func() {
				before := k.Pod("postgres-0")
				happen()
				after := k.Pod("postgres-0")
				Expect(after.Status.ContainerStatuses[0].ContainerID).To(Equal(before.Status.ContainerStatuses[0].ContainerID))
			}
		}

		survives("a pod deletion", func() { k.Remove(k.Pod("postgres-0")) })
		survives("a reboot", func() { reboot(node2) })
		survives("a rolling update", func() {
			old := k.Pod("postgres-0")
			t.Change(kit.Touch("2"))
			k.AwaitGone(old)
		})
		survives("a growth of the WAL volume", unmoved(func() {
			t.Change(kit.SetSize(1, "200Mi")).Await(berth.ReasonReady)
			Expect(k.Claim("postgres-0.wal").Status.Capacity.Storage().String()).To(Equal("200Mi"))
		}))
		survives("an uninstall, the loss of the ledgers' CRD, and a reinstall", unmoved(func() {
			_, err := l.Helm(ctx, "uninstall", "berth", "--wait")
			k.Must(err)
			deleteCRD("diskledgers")
			in("postgres-0", `psql -c checkpoint`)
			install()
			k.Soon(func(g Gomega) { g.Expect(k.Holdings()).To(ConsistOf(berth.VolumeMade, berth.VolumeMade)) })
			k.Berth("audit", "--wait=1m")
		}))
	})
})

var _ = Describe("etcd", func() {
	It("forms through peer DNS, keeps every write through a rollout and a drain, and takes in a replaced member", func() {
		loadEtcd()
		kubectl("apply", "-f", tools.In("config", "samples", "etcd.yaml"))
		t := k.Existing("etcd")
		t.Await(berth.ReasonReady)
		Expect(t.Status.Instances).
			To(ConsistOf(HaveField("Node", "node1"), HaveField("Node", "node2"), HaveField("Node", "node3")))
		stop := keepWriting()

		By("a rolling update")
		t.Change(kit.Touch("2")).Await(berth.ReasonReady)

		By("a drain, which the budget allows for one node only")
		kubectl("drain", "node2", "--ignore-daemonsets", "--timeout=1m")
		_, err := l.Kubectl(ctx, "drain", "node3", "--ignore-daemonsets", "--timeout=2s")
		Expect(err).To(MatchError(ContainSubstring("disruption budget")))
		kubectl("uncordon", "node2", "node3")
		t.Await(berth.ReasonReady)

		By("a replaced member")
		k.Berth("replace", "etcd", "1", "--yes")
		k.Pod("etcd-1-r1")
		t.Await(berth.ReasonReady)

		acknowledged := stop()
		Expect(len(acknowledged)).To(BeNumerically(">", 20))
		Expect(strings.Count(in("etcd-0", "etcdctl member list"), "started")).To(Equal(3))
		for _, pod := range []string{"etcd-0", "etcd-1-r1", "etcd-2"} {
			Expect(strings.Fields(in(pod, "etcdctl get --prefix --keys-only key"))).To(ContainElements(acknowledged))
		}
	})
})

// keepWriting puts keys through any member until it is stopped, and returns those that were acknowledged.
func keepWriting() (stop func() []string) {
	var acknowledged []string
	done, finished := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(finished)
		for n := range 10000 {
			select {
			case <-done:
				return
			case <-time.After(300 * time.Millisecond):
			}
			var pods corev1.PodList
			if k.Client.List(ctx, &pods, client.InNamespace(k.Namespace)) != nil || len(pods.Items) == 0 {
				continue
			}
			ip, key := pods.Items[n%len(pods.Items)].Status.PodIP, fmt.Sprint("key", n)
			if ip == "" {
				continue
			}
			put := []string{"--endpoints=http://" + ip + ":2379", "--command-timeout=1s", "put", key, "value"}
			if _, err := l.Inside(ctx, append([]string{tools.Path("etcdctl")}, put...)...); err == nil {
				acknowledged = append(acknowledged, key)
			}
		}
	}()
	stop = sync.OnceValue(func() []string {
		close(done)
		<-finished
		return acknowledged
	})
	DeferCleanup(func() { stop() })
	return stop
}

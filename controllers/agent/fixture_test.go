package agent

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
	"berth.dev/berth/internal/core/volumes"
	"berth.dev/berth/internal/node/disk"
)

const (
	mi       = bytesize.Mi
	diskPath = "/mnt/d"
)

// node is an agent with real directories and no API server. The test plays the manager.
type node struct {
	*WithT
	t      *testing.T
	root   string
	kernel *fakeKernel
	agent  *Agent
	ledger *berth.DiskLedger
}

// newNode has one filesystem of 100Mi at diskPath, and no rule.
func newNode(t *testing.T) *node {
	n := nodeAt(t, t.TempDir())
	n.kernel = &fakeKernel{root: n.root, mounts: map[string]disk.Filesystem{}}
	n.agent.Host.System = n.kernel
	n.mount(diskPath, func(*disk.Filesystem) {})
	return n
}

// nodeAt sees the real kernel.
func nodeAt(t *testing.T, root string) *node {
	n := &node{WithT: NewWithT(t), t: t, ledger: &berth.DiskLedger{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u"}}}
	var err error
	n.root, err = filepath.EvalSymlinks(root)
	n.Expect(err).NotTo(HaveOccurred())
	n.start(disk.NewHost(n.root, volumes.Home, []string{"/mnt"}))
	return n
}

func (n *node) start(host *disk.Host) {
	o := Options{Node: "n", Host: host, Interval: 50 * time.Millisecond, Deadline: time.Minute, ScanRate: 1e6}
	a := newAgent(o, &events.FakeRecorder{})
	n.agent = a
	n.t.Cleanup(func() {
		a.jobs.stop()
		a.jobs.running.Wait()
	})
}

func (n *node) restart() { n.start(n.agent.Host) }

func (n *node) mount(path string, change func(*disk.Filesystem)) {
	n.Expect(os.MkdirAll(n.root+path, 0o755)).To(Succeed())
	found := disk.Filesystem{ID: path, Type: "xfs", Total: 100 * mi, MountPoint: true}
	change(&found)
	n.kernel.change(func() { n.kernel.mounts[path] = found })
}

func pathRule(changes ...func(*berth.LedgerRule)) berth.LedgerRule {
	rule := berth.LedgerRule{Pool: "p", Name: "r", Type: berth.DiskPath, Path: diskPath}
	rule.Enforcement = berth.EnforcementReport
	for _, change := range changes {
		change(&rule)
	}
	return rule
}

func evicting(r *berth.LedgerRule) { r.Enforcement = berth.EnforcementEvict }

// setRules returns once the agent has reported on them.
func (n *node) setRules(rules ...berth.LedgerRule) {
	n.t.Helper()
	n.ledger.Generation++
	n.ledger.Spec.Rules, n.ledger.Spec.Epoch = rules, fmt.Sprint("u.", n.ledger.Generation)
	n.await(func(g Gomega) { g.Expect(n.ledger.Scanned()).To(BeTrue()) })
}

func (n *node) pass() {
	status, err := n.agent.pass(n.t.Context(), n.ledger)
	n.Expect(err).NotTo(HaveOccurred())
	n.ledger.Status = status
}

// await makes passes until the assertions hold.
func (n *node) await(check func(Gomega)) {
	n.t.Helper()
	n.Eventually(func(g Gomega) {
		n.pass()
		check(g)
	}, patience, 5*time.Millisecond).Should(Succeed())
}

const patience = time.Minute

func (n *node) disk() berth.DiskStatus { return n.ledger.Status.Disks[0] }

func (n *node) ready() metav1.Condition { return n.ledger.Status.Conditions[0] }

func (n *node) volume(i int) berth.VolumeStatus {
	id := n.ledger.Spec.Reservations[i].ID
	return n.ledger.Status.Volumes[slices.IndexFunc(n.ledger.Status.Volumes, func(v berth.VolumeStatus) bool {
		return v.ID == id
	})]
}

func (n *node) awaitVolume(i int, state berth.VolumeState) {
	n.t.Helper()
	n.await(func(g Gomega) { g.Expect(n.volume(i).State).To(Equal(state)) })
}

func (n *node) reserve(bytes int64) *berth.Reservation {
	d, spec := n.disk(), &n.ledger.Spec
	spec.Reservations = append(spec.Reservations, berth.Reservation{
		ID: volumes.NewID(), State: berth.Reserved, Pool: d.Pool, Disk: d.ID, Path: d.Path, Bytes: bytes,
		Claim: berth.ClaimRef{Namespace: "ns", Name: "c"},
	})
	return &spec.Reservations[len(spec.Reservations)-1]
}

// commit makes a volume on the first disk, and returns its data directory.
func (n *node) commit(bytes int64) string {
	n.t.Helper()
	r := n.reserve(bytes)
	n.awaitVolume(len(n.ledger.Spec.Reservations)-1, berth.VolumeMade)
	r.State = berth.Committed
	return n.root + volumes.DataPath(r.Path, string(r.ID))
}

// fill gives a directory one file of that size.
func (n *node) fill(dir string, bytes int64) {
	f, err := os.Create(dir + "/bulk")
	n.Expect(err).NotTo(HaveOccurred())
	_, err = f.Write(make([]byte, bytes))
	n.Expect([]error{err, f.Close()}).To(HaveEach(Succeed()))
}

// fakeKernel counts as used only files named bulk, so that sizes come out round.
type fakeKernel struct {
	root   string
	mu     sync.Mutex
	mounts map[string]disk.Filesystem
	fault  func(step string) error
}

func (k *fakeKernel) change(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

func (k *fakeKernel) Permit(step, _ string) error {
	var fault func(string) error
	k.change(func() { fault = k.fault })
	if fault == nil {
		return nil
	}
	return fault(step)
}

func (k *fakeKernel) MountPoints() (paths []string, _ error) {
	k.change(func() { paths = slices.Collect(maps.Keys(k.mounts)) })
	return paths, nil
}

func (k *fakeKernel) Filesystem(_ *os.File, path string) (found disk.Filesystem, _ error) {
	k.change(func() {
		for mount, f := range k.mounts {
			if strings.HasPrefix(path+"/", mount+"/") && len(mount) > len(found.ID) {
				found = f
				found.MountPoint = path == mount
			}
		}
	})
	found.Free = found.Total
	_ = filepath.WalkDir(k.root+found.ID, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "bulk" {
			if info, err := entry.Info(); err == nil {
				found.Free -= info.Size()
			}
		}
		return nil
	})
	return found, nil
}

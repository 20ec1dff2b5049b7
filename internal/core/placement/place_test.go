package placement

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed later and overrides them.
	err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "5000"), flag.Set("rapid.nofailfile", "true"))
	if err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const mi = bytesize.Mi

func disk(t berth.DiskType, path string, mib int64) Disk {
	return Disk{ID: path, Path: path, Pool: "p", Type: t, Capacity: mib * mi, Room: Room{mib * mi, mib * mi}}
}

func node(disks ...Disk) *Node {
	n := &Node{Name: "node1", Disks: disks, Slots: berth.MaxVolumesPerNode}
	for i, d := range disks {
		n.Disks[i].Filesystem = i
		n.Filesystems = append(n.Filesystems, Filesystem{d.Capacity, d.Room})
	}
	return n
}

func sized(mibs ...int64) []Volume {
	var out []Volume
	for i, mib := range mibs {
		carved := []berth.DiskType{berth.DiskRoot, berth.DiskPath}
		out = append(out, Volume{Name: fmt.Sprint("v", i), Pool: "p", Bytes: mib * mi, Types: carved})
	}
	return out
}

func one(mib int64, change func(*Volume)) []Volume {
	volumes := sized(mib)
	volumes[0].Name = "data"
	change(&volumes[0])
	return volumes
}

func only(t berth.DiskType) func(*Volume) {
	return func(v *Volume) { v.Types = []berth.DiskType{t} }
}

func matching(expr string) func(*Volume) {
	pattern, err := CompilePath(expr)
	if err != nil {
		panic(err)
	}
	return func(v *Volume) { v.Match = pattern }
}

func mountUpTo(mib int64) func(*Volume) {
	return func(v *Volume) { v.Types, v.MaxDiskBytes = []berth.DiskType{berth.DiskMount}, mib*mi }
}

func TestPlacementTable(t *testing.T) {
	const path, mount = berth.DiskPath, berth.DiskMount
	shared := node(disk(path, "/a", 1000), disk(path, "/b", 1000))
	shared.Disks[1].Filesystem = 0
	separate := sized(10, 10)
	separate[1].SeparateFrom = []string{"v0"}

	for _, c := range []struct {
		name    string
		node    *Node
		volumes []Volume
		want    []string
	}{
		{"a volume never spans disks", node(disk(path, "/a", 1024), disk(path, "/b", 1024)), sized(1500), nil},
		{"each on the disk that holds it", node(disk(path, "/a", 128), disk(path, "/b", 628)),
			sized(100, 600), []string{"/a=100", "/b=600"}},
		{"what largest-first misses", node(disk(path, "/a", 100), disk(path, "/b", 60)),
			sized(60, 50, 50), []string{"/b=60", "/a=50", "/a=50"}},
		{"a regex picks the disk", node(disk(path, "/mnt/disk-a", 9), disk(path, "/mnt/disk-b", 9)),
			one(1, matching(".+disk-b")), []string{"/mnt/disk-b=1"}},
		{"the whole path must match", node(disk(path, "/mnt/ssd-1", 9)), one(1, matching("ssd")), nil},
		{"default types leave Mount out", node(disk(mount, "/a", 1024), disk(path, "/b", 10)), sized(500), nil},
		{"a Mount disk is granted whole", node(disk(mount, "/a", 1024)), one(500, only(mount)), []string{"/a=1024"}},
		{"a Mount disk holds one volume", node(disk(mount, "/a", 1024)),
			append(one(500, only(mount)), one(1, only(mount))...), nil},
		{"maxDiskSize rules a disk out", node(disk(mount, "/a", 1024)), one(500, mountUpTo(750)), nil},
		{"maxDiskSize is inclusive", node(disk(mount, "/a", 1024)), one(500, mountUpTo(1024)), []string{"/a=1024"}},
		{"the smallest Mount disk that fits", node(disk(mount, "/a", 1000), disk(mount, "/b", 100)),
			one(100, only(mount)), []string{"/b=100"}},
		{"one filesystem holds one of two", shared, sized(600), []string{"/a=600"}},
		{"one filesystem is not promised twice", shared, sized(600, 600), nil},
		{"two paths on one filesystem are not separate", shared, separate, nil},
		{"separate volumes get separate disks", node(disk(path, "/a", 99), disk(path, "/b", 99)),
			separate, []string{"/a=10", "/b=10"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			grants, err := Place(c.node, c.volumes)
			var got []string
			for _, g := range grants {
				got = append(got, fmt.Sprintf("%s=%d", c.node.Disks[g.Disk].Path, g.Bytes/mi))
			}
			if !slices.Equal(got, c.want) || errors.Is(err, ErrNoFit) != (c.want == nil) {
				t.Fatalf("got %v, %v; want %v", got, err, c.want)
			}
		})
	}
}

func refuse(g Gomega, n *Node, volumes []Volume) berth.Cause {
	_, err := Place(n, volumes)
	g.Expect(err).To(HaveOccurred())
	return Explain([]*Node{n}, volumes, err)
}

func TestSummedDisks(t *testing.T) {
	g := NewWithT(t)
	disks := []Disk{disk(berth.DiskRoot, "/var/lib/berth/root", 15275)}
	for i := range 3 {
		disks = append(disks, disk(berth.DiskPath, fmt.Sprint("/mnt/p", i), 675867))
		disks = append(disks, disk(berth.DiskMount, fmt.Sprint("/mnt/m", i), 675867))
	}
	n := node(disks...)
	g.Expect(refuse(g, n, one(20480, only(berth.DiskRoot))).Message).To(Equal(`volume "data" needs 20Gi of type Root; ` +
		`the most free on one such disk is 14.9Gi (node1, /var/lib/berth/root). ` +
		`3 Mount disks have room but are of another type. 3 Path disks have room but are of another type.`))
	g.Expect(Place(n, sized(20480))).To(Equal([]Grant{{Disk: 1, Bytes: 20480 * mi}}))
}

func TestIgnoredDisks(t *testing.T) {
	g := NewWithT(t)
	n := node(disk(berth.DiskPath, "/mnt/a", 65536))
	g.Expect(Place(n, sized(256))).To(HaveLen(1))
	g.Expect(refuse(g, n, one(256, only(berth.DiskRoot))).Message).
		To(HaveSuffix("1 Path disk has room but is of another type."))
}

func TestReasonsTellNotYetFromNever(t *testing.T) {
	g := NewWithT(t)
	n := node(disk(berth.DiskPath, "/a", 100))
	g.Expect(refuse(g, n, sized(101)).Reason).To(Equal(berth.ReasonNoMatchingDisk))
	g.Expect(refuse(g, n, sized(60, 60)).Reason).To(Equal(berth.ReasonNoMatchingDisk))
	n.Book(0, 50*mi, false)
	g.Expect(refuse(g, n, sized(60)).Reason).To(Equal(berth.ReasonInsufficientCapacity))
	g.Expect(refuse(g, n, sized(30, 30)).Reason).To(Equal(berth.ReasonInsufficientCapacity))
	n.Disks[0].Closed = "is ReadOnly"
	g.Expect(refuse(g, n, sized(10))).To(Equal(berth.Cause{Reason: berth.ReasonDiskUnavailable,
		Message: `volume "v0" needs 10Mi of type Root or Path; no such disk is open. ` +
			`1 such disk admits nothing: /a on node1 is ReadOnly.`}))
}

func TestEachVerdictIsWorded(t *testing.T) {
	n := node(disk(berth.DiskPath, "/a", 100), disk(berth.DiskMount, "/m", 100), disk(berth.DiskPath, "/closed", 100))
	n.Book(0, 40*mi, false)
	n.Disks[2].Closed = "is ReadOnly"
	ssd := labels.SelectorFromSet(labels.Set{"media": "ssd"})
	for _, c := range []struct {
		disk    int
		volumes []Volume
		want    string
	}{
		{0, sized(60), "fits, with 60Mi free"},
		{0, sized(61), "has only 60Mi free"},
		{0, sized(101), "offers only 100Mi in all"},
		{0, one(1, func(v *Volume) { v.Pool = "q" }), "is in pool p"},
		{0, one(1, func(v *Volume) { v.Selector = ssd }), "does not match the selector"},
		{0, one(1, matching("/b")), "does not match the path expressions"},
		{1, sized(1), "is of type Mount"},
		{1, one(1, mountUpTo(99)), "is larger than maxDiskSize: 100Mi"},
		{2, sized(1), "is ReadOnly"},
	} {
		NewWithT(t).Expect(n.Describe(&n.Disks[c.disk], &c.volumes[0])).To(Equal(c.want))
	}
}

func TestLargestIsOneDiskOfThePoolAndNeverASum(t *testing.T) {
	g := NewWithT(t)
	n := node(disk(berth.DiskPath, "/a", 100), disk(berth.DiskPath, "/b", 70), disk(berth.DiskPath, "/c", 500))
	n.Disks[2].Pool = "q"
	n.Book(0, 60*mi, true)
	g.Expect(n.Largest("p")).To(Equal(Room{Firm: 100 * mi, Revocable: 70 * mi}))
	n.Slots = 0
	g.Expect(n.Largest("p")).To(BeZero())
}

func randomNode(t *rapid.T) *Node {
	types := []berth.DiskType{berth.DiskPath, berth.DiskPath, berth.DiskRoot, berth.DiskMount}
	n := &Node{Name: "n", Slots: rapid.SampledFrom([]int{2, 99, 99, 99}).Draw(t, "slots")}
	for i := range rapid.IntRange(1, 5).Draw(t, "disks") {
		capacity := rapid.SampledFrom([]int64{6, 10, 10, 10, 15}).Draw(t, "capacity")
		held := rapid.SampledFrom([]int64{0, 0, 0, 2, 5, 11}).Draw(t, "held")
		lent := rapid.SampledFrom([]int64{0, 0, -3, 2}).Draw(t, "lent")
		d := Disk{
			ID: fmt.Sprint("d", i), Pool: "p", Capacity: capacity, Occupied: held > 0,
			Type:   rapid.SampledFrom(types).Draw(t, "type"),
			Labels: labels.Set{"media": rapid.SampledFrom([]string{"ssd", "hdd"}).Draw(t, "media")},
			Room:   Room{capacity - held, capacity - held + lent},
		}
		if i == 0 || rapid.IntRange(0, 3).Draw(t, "own filesystem") > 0 {
			n.Filesystems = append(n.Filesystems, Filesystem{d.Capacity, d.Room})
		}
		d.Filesystem = len(n.Filesystems) - 1
		n.Disks = append(n.Disks, d)
	}
	return n
}

func randomVolumes(t *rapid.T, n *Node) []Volume {
	volumes := make([]Volume, rapid.IntRange(1, 5).Draw(t, "volumes"))
	for i := range volumes {
		v := Volume{Name: fmt.Sprint("v", i), Pool: "p", Bytes: rapid.Int64Range(1, 8).Draw(t, "bytes")}
		v.Types = []berth.DiskType{berth.DiskRoot, berth.DiskPath, berth.DiskMount}[:rapid.IntRange(2, 3).Draw(t, "types")]
		switch rapid.IntRange(0, 9).Draw(t, "extra") {
		case 1:
			v.Selector = labels.SelectorFromSet(labels.Set{"media": "ssd"})
		case 2:
			v.MaxDiskBytes = 10
		case 3:
			v.Revocable = true
		case 4:
			v.On = rapid.SampledFrom(n.Disks).Draw(t, "on").ID
		case 5, 6:
			v.SeparateFrom = []string{fmt.Sprint("v", (i+1)%len(volumes))}
		}
		volumes[i] = v
	}
	return volumes
}

// allowed restates the rules for a whole assignment, sharing no code with the search.
func allowed(n *Node, volumes []Volume, on []int) bool {
	fresh := 0
	for i, v := range volumes {
		d := n.Disks[on[i]]
		if v.On != "" {
			if v.On != d.ID {
				return false
			}
			continue
		}
		fresh++
		if !slices.Contains(v.Types, d.Type) || v.Bytes > d.Capacity || (v.Selector != nil && d.Labels["media"] != "ssd") {
			return false
		}
		if d.Type == berth.DiskMount && (d.Occupied || v.Revocable || (v.MaxDiskBytes > 0 && d.Capacity > v.MaxDiskBytes)) {
			return false
		}
		own, shared := d.Room, n.Filesystems[d.Filesystem].Room
		for j, w := range volumes {
			e := n.Disks[on[j]]
			if e.Filesystem != d.Filesystem {
				continue
			}
			if i != j && (slices.Contains(v.SeparateFrom, w.Name) || slices.Contains(w.SeparateFrom, v.Name)) {
				return false
			}
			if w.On != "" {
				continue
			}
			all, firm := w.Bytes, w.Bytes
			if e.Type == berth.DiskMount {
				all, firm = e.Capacity, e.Capacity
			} else if w.Revocable {
				firm = 0
			}
			shared = Room{shared.Firm - firm, shared.Revocable - all}
			if on[i] == on[j] {
				own = Room{own.Firm - firm, own.Revocable - all}
			}
		}
		if min(own.Firm, shared.Firm) < 0 || (v.Revocable && min(own.Revocable, shared.Revocable) < 0) {
			return false
		}
	}
	return fresh <= n.Slots
}

func bruteForce(n *Node, volumes []Volume, on []int) bool {
	if len(on) == len(volumes) {
		return allowed(n, volumes, on)
	}
	for d := range n.Disks {
		if bruteForce(n, volumes, append(on, d)) {
			return true
		}
	}
	return false
}

func TestPlacementAgreesWithBruteForce(t *testing.T) {
	outcomes := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		n := randomNode(t)
		volumes := randomVolumes(t, n)
		grants, err := Place(n, volumes)
		exists := bruteForce(n, volumes, nil)
		outcomes[exists]++
		if exists != (err == nil) {
			t.Fatalf("brute force finds a placement: %v; Place: %v", exists, err)
		}
		if again, _ := Place(n, volumes); !slices.Equal(grants, again) {
			t.Fatalf("not deterministic: %v, then %v", grants, again)
		}
		on := make([]int, len(volumes))
		for i, v := range volumes {
			on[i] = n.Index(v.On)
		}
		for _, g := range grants {
			on[g.Volume] = g.Disk
		}
		if exists && !allowed(n, volumes, on) {
			t.Fatalf("%v breaks a rule", grants)
		}
	})
	if total := outcomes[true] + outcomes[false]; min(outcomes[true], outcomes[false]) < total/10 {
		t.Fatalf("the inputs are lopsided: %v", outcomes)
	}
}

// hardInput is a pigeonhole that the bounds cannot see: 16 volumes that must all be apart, on 128
// unequal disks that share 15 filesystems.
func hardInput() (*Node, []Volume) {
	var disks []Disk
	for i := range int64(berth.MaxDisksPerNode) {
		disks = append(disks, disk(berth.DiskPath, fmt.Sprint("/mnt/d", i), 1000+i))
	}
	n := node(disks...)
	for i := range n.Disks {
		n.Disks[i].Filesystem = i % 15
	}
	volumes := sized(slices.Repeat([]int64{10}, berth.MaxVolumesPerPod)...)
	for i := range volumes {
		for _, other := range volumes[:i] {
			volumes[i].SeparateFrom = append(volumes[i].SeparateFrom, other.Name)
		}
	}
	return n, volumes
}

func TestASearchPastItsLimitIsRefusedClearly(t *testing.T) {
	g := NewWithT(t)
	n, volumes := hardInput()
	g.Expect(refuse(g, n, volumes).Reason).To(Equal(berth.ReasonTooComplex))
}

func TestOneVolumeTooManyIsRefusedWithoutASearch(t *testing.T) {
	var disks []Disk
	for i := range int64(15) {
		disks = append(disks, disk(berth.DiskPath, fmt.Sprint("/mnt/d", i), 100+i))
	}
	_, err := Place(node(disks...), sized(slices.Repeat([]int64{60}, 16)...))
	NewWithT(t).Expect(err).To(MatchError(ErrNoFit))
}

func BenchmarkWorstInput(b *testing.B) {
	n, volumes := hardInput()
	for b.Loop() {
		_, err := Place(n, volumes)
		Explain([]*Node{n}, volumes, err)
	}
}

func BenchmarkThreeVolumesAmong1000Nodes(b *testing.B) {
	nodes := make([]*Node, 1000)
	for i := range nodes {
		nodes[i] = node(
			disk(berth.DiskRoot, "/root", 500), disk(berth.DiskPath, "/p1", 1000), disk(berth.DiskPath, "/p2", 2000),
			disk(berth.DiskPath, "/p3", 3000), disk(berth.DiskMount, "/m1", 4000), disk(berth.DiskMount, "/m2", 5000))
	}
	volumes := append(sized(100, 200), one(3000, only(berth.DiskMount))...)
	volumes[1].SeparateFrom = []string{"v0"}
	for b.Loop() {
		if fit, _ := Fitting(nodes, volumes); len(fit) != len(nodes) {
			b.Fatal(len(fit))
		}
	}
}

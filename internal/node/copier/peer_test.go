package copier

import (
	"net"
	"testing"

	. "github.com/onsi/gomega"
)

func TestAVolumeIsServedOnlyToThePeerThatIsNamedForIt(t *testing.T) {
	g := NewWithT(t)
	var source, target, other, stranger *Identity
	for _, id := range []**Identity{&source, &target, &other, &stranger} {
		var err error
		*id, err = NewIdentity()
		g.Expect(err).NotTo(HaveOccurred())
	}
	orders := map[Request]bool{{"v-1", "v-2", target.Fingerprint}: true, {"v-3", "v-4", other.Fingerprint}: true}
	known := func(fingerprint string) bool { return fingerprint != stranger.Fingerprint }
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { _ = listener.Close() }()

	for name, c := range map[string]struct {
		asker, expects *Identity
		from, to       string
		served         bool
	}{
		"the named peer":               {target, source, "v-1", "v-2", true},
		"the peer of another volume":   {other, source, "v-1", "v-2", false},
		"a volume that was not given":  {target, source, "v-3", "v-2", false},
		"an unknown key":               {stranger, source, "v-1", "v-2", false},
		"a source with an unknown key": {target, other, "v-1", "v-2", false},
	} {
		served := make(chan bool)
		go func() {
			raw, err := listener.Accept()
			if err == nil {
				_, _, err = source.Answer(t.Context(), raw, known, func(r Request) bool { return orders[r] })
				_ = raw.Close()
			}
			served <- err == nil
		}()
		raw, err := net.Dial("tcp", listener.Addr().String())
		g.Expect(err).NotTo(HaveOccurred())
		_, err = c.asker.Ask(t.Context(), raw, c.expects.Fingerprint, c.from, c.to)
		got := err == nil
		g.Expect([]bool{got, <-served}).To(HaveEach(c.served), "%s: %v", name, err)
		_ = raw.Close()
	}
}

package placement

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
)

func TestAPatternMatchesWholePaths(t *testing.T) {
	for _, c := range []struct{ text, match, other string }{
		{"/mnt/a|/mnt/b", "/mnt/b", "/mnt/ab"},
		{"ssd", "ssd", "/mnt/ssd-1"},
		{`/mnt/disk\d{1,3}`, "/mnt/disk12", "/mnt/disk1234"},
		{"/[^/]{1,255}/[^/]{1,255}", "/mnt/a", "/mnt/a/b"},
		{`(?i)/MNT/\pL+`, "/mnt/données", "/mnt/1"},
	} {
		g := NewWithT(t)
		// The second answers come from the caches.
		for range 2 {
			pattern, err := CompilePath(c.text)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(pattern.MatchString(c.match)).To(BeTrue(), c.text)
			g.Expect(pattern.MatchString(c.other)).To(BeFalse(), c.text)
		}
	}
}

func TestABadOrCostlyPatternIsRefused(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"a)|(b", "not valid RE2"},
		{`\Qa`, "not valid RE2"},
		{strings.Repeat("a", 257), "longer than 256"},
		{"(" + strings.Repeat("a", 248) + "){1000}", "repeats too much"},
		{"((abc){30}){30}", "repeats too much"},
		{"(ab){1000,}", "repeats too much"},
		{"a{0,1000}", "repeats too much"},
		{strings.Repeat(`\pL`, 80), "repeats too much"},
	} {
		_, err := CompilePath(c.text)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(c.want)), c.text)
	}
}

func TestPatternCachesAreBounded(t *testing.T) {
	g := NewWithT(t)
	var pattern *PathPattern
	for i := range 2 * cachedPatterns {
		pattern, _ = CompilePath(fmt.Sprint(i))
	}
	for i := range 2 * cachedPaths {
		pattern.MatchString(fmt.Sprint(i))
	}
	g.Expect(compiled.Len()).To(Equal(cachedPatterns))
	g.Expect(pattern.matches.Len()).To(Equal(cachedPaths))
}

func TestWorkersShareAPattern(t *testing.T) {
	var workers sync.WaitGroup
	for i := range 8 {
		workers.Go(func() {
			pattern, err := CompilePath("/shared/[0-3]")
			if err != nil || pattern.MatchString(fmt.Sprint("/shared/", i)) != (i < 4) {
				t.Errorf("wrong for path %d, with error %v", i, err)
			}
		})
	}
	workers.Wait()
}

package disk

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
)

func TestWhatCannotBeImported(t *testing.T) {
	f := newFixture(t)
	for _, file := range []string{"good/file", "busy/deep/file", "nested/.berth/identity.json"} {
		f.write(filepath.Join(f.dir, file), 1<<20)
	}
	f.Expect(os.Symlink("good", f.dir+"/link")).To(Succeed())
	writer, err := os.OpenFile(f.dir+"/busy/deep/file", os.O_WRONLY, 0)
	f.Expect(err).NotTo(HaveOccurred())
	defer func() { f.Expect(writer.Close()).To(Succeed()) }()
	for dir, says := range map[string]string{
		"../d/good": "not a directory that can", ".berth/volumes": "not a directory that can", "none": "no such directory",
		"link": "symbolic link", "good/file": "it is not a directory", "busy": "open for writing", "nested": "holds a disk",
	} {
		f.Expect(f.Inspect(context.Background(), dir, NewScanLimit(1e6))).Error().To(MatchError(ContainSubstring(says)), dir)
	}
	f.Expect(f.Inspect(context.Background(), "good", NewScanLimit(1e6))).
		To(HaveField("Bytes", BeNumerically("~", 1<<20, 16<<10)))
}

func TestAnImportThatIsCutShortLeavesItsFilesInOnePlace(t *testing.T) {
	for _, dir := range []string{"old", top} {
		for steps, ended := 0, false; !ended; steps++ {
			f := newFixture(t)
			names := []string{"a", "b", "c"}
			for _, name := range names {
				f.write(filepath.Join(f.dir, dir, name, "file"), 1)
			}
			f.failAfter(steps)
			_, err := f.Import(first, Record{Claim: "c", Bytes: 1}, dir)
			ended, f.system.fail = err == nil, nil

			v, err := f.Find(first)
			f.Expect(err).NotTo(HaveOccurred())
			if v.Record.Gathering {
				f.Expect(f.FinishImport(&v)).To(Succeed())
			}
			home := filepath.Join(f.dir, dir)
			if ended || v.Content != None {
				home = filepath.Join(f.dir, v.contentDir())
			}
			for _, name := range names {
				f.Expect(filepath.Join(home, name, "file")).To(BeARegularFile(), "%s, after %d steps", dir, steps)
			}
		}
	}
}

func TestSharedBlocksAreOvercountedByAllButOneOfTheirUsers(t *testing.T) {
	s := &Sharing{places: []place{{0, 10}, {20, 30}, {0, 10}, {5, 25}}, counted: 50, spare: 3}
	NewWithT(t).Expect(s.Overcount()).To(BeEquivalentTo(50 - 30 - 3))
}

package tools_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"berth.dev/berth/test/tools"
)

// TestAFailedDownloadIsNotComplete runs a copy of the script that finds only stand-ins for what downloads.
func TestAFailedDownloadIsNotComplete(t *testing.T) {
	for _, c := range []struct{ tool, program, script string }{
		{"kubernetes", "curl", "exit 22"},
		{"kubernetes", "curl", `case "$*" in *kubectl*) ;; *) exit 22 ;; esac
			case "$*" in *.sha256) sha256sum </dev/null | cut -d' ' -f1 ;; *) : >"$5" ;; esac`},
		{"helm", "curl", "exit 22"},
		{"rsync", "micromamba", "mkdir -p $5; exit 1"},
		{"helm", "micromamba", "mkdir -p $5"},
	} {
		g, dir := NewWithT(t), t.TempDir()
		bin := filepath.Join(dir, "bin")
		g.Expect(os.Mkdir(bin, 0o700)).To(Succeed())
		g.Expect(os.CopyFS(filepath.Join(dir, "hack"), os.DirFS(tools.In("hack")))).To(Succeed())
		needed := []string{"bash", "go", "dirname", "mkdir", "rm", "mv", "ln", "touch", "chmod", "awk", "cut", "sha256sum"}
		for _, name := range needed {
			path, err := exec.LookPath(name)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(os.Symlink(path, filepath.Join(bin, name))).To(Succeed())
		}
		g.Expect(os.WriteFile(filepath.Join(bin, c.program), []byte("#!/bin/sh\n"+c.script), 0o700)).To(Succeed())

		fetch := exec.Command(filepath.Join(dir, "hack", "fetch-tool"), c.tool)
		fetch.Env = append(os.Environ(), "PATH="+bin)
		out, err := fetch.CombinedOutput()
		g.Expect(string(out)).To(ContainSubstring("Fetching " + c.tool))
		g.Expect(err).To(HaveOccurred(), "%+v", c)
		g.Expect(filepath.Glob(filepath.Join(dir, ".tools", "*", ".complete"))).To(BeEmpty(), "%+v", c)
	}
}

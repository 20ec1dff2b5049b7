// Package tools finds the checkout, and the programs that hack/fetch-tool put in it.
package tools

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// Root is the checkout's top directory.
var Root = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "PROJECT")); err == nil {
			break
		}
	}
	return dir
})

// In joins a path to Root.
func In(path ...string) string { return filepath.Join(append([]string{Root()}, path...)...) }

// Path is where a program is expected: in KUBEBUILDER_ASSETS if it is there, else in .tools/bin.
func Path(program string) string {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if _, err := os.Stat(filepath.Join(assets, program)); err == nil {
			return filepath.Join(assets, program)
		}
	}
	return In(".tools", "bin", program)
}

// Need ends a test binary with one line if a program is missing.
func Need(programs ...string) {
	for _, program := range programs {
		if _, err := os.Stat(Path(program)); err != nil {
			fmt.Fprintf(os.Stderr, "%s is missing: run `make test` once, which fetches it.\n", program)
			os.Exit(1)
		}
	}
}

// Package version says which build this is.
package version

import (
	"fmt"
	"runtime"
)

// Set by the linker.
var (
	release = "dev"
	commit  = "unknown"
)

// String describes the build.
func String() string {
	return fmt.Sprintf("berth %s (commit %s, %s, %s/%s)", release, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

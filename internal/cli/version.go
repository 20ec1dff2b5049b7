package cli

import (
	"fmt"
	"runtime"
)

// Set by the linker.
var (
	release = "dev"
	commit  = "unknown"
)

// Version describes the build.
func Version() string {
	return fmt.Sprintf("berth %s (commit %s, %s, %s/%s)", release, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

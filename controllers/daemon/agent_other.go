//go:build !linux

package daemon

import (
	"github.com/spf13/cobra"

	"berth.dev/berth/internal/kube/connect"
)

func platformCommands(*connect.Flags) []*cobra.Command { return nil }

//go:build !linux

package daemon

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func platformCommands(*genericclioptions.ConfigFlags) []*cobra.Command { return nil }

// Berth is one binary: the manager, the agent and, under the name kubectl-berth, a kubectl plugin.
package main

import (
	"os"

	ctrl "sigs.k8s.io/controller-runtime"

	"berth.dev/berth/controllers/daemon"
	"berth.dev/berth/internal/cli"
)

func main() {
	streams := cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	os.Exit(cli.Main(ctrl.SetupSignalHandler(), os.Args, streams, daemon.Commands))
}

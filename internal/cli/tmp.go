package cli
import "github.com/spf13/cobra"
func safe(s string) string {return s}
func (a *app) commands() []*cobra.Command {return nil}

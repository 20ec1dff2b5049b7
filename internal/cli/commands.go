package cli

import "github.com/spf13/cobra"

// addCommands lists the plugin's commands by job, which is how its help shows them.
func (a *app) addCommands(root *cobra.Command) {
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(showingUsage(cmd))
		}
	}
	group("Look", a.status(), a.logs(), a.explain(), a.volumes(), a.disks(), a.audit())
	group("Run tasks", a.restart(), a.history(), a.undo(), a.stop(), a.resume(), a.retire(), a.rerun(), a.replace())
	group("Copy and move data", a.snapshot(), a.rollback(), a.move(), a.importing())
	group("Bring back or erase data", a.restore(), a.purge())
	group("Look after disks and nodes", a.cordon(true), a.cordon(false), a.drain(), a.relocate(), a.forget())
	root.AddCommand(showingUsage(a.convert()))
}

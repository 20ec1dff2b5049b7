package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/operation"
)

// located is one copy of a volume.
type located struct {
	id berth.VolumeID
	on cluster.Machine
}

// chooser finds the node of each volume that a command names. A disk that was copied or moved has the
// same IDs on two nodes.
type chooser struct {
	// node is the --node flag.
	node string
	// inReach passes over copies whose node or disk is away, if another is there.
	inReach bool
}

func (c *chooser) bind(cmd *cobra.Command, a *app) {
	cmd.Flags().StringVar(&c.node, "node", "", "the node whose copy is meant, if a disk was copied or moved")
	nodes := func(ctx context.Context, s *session, _ []string) []string { return nodesThenDisks(ctx, s, nil) }
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", a.completing(nodes)))
}

// locate finds every volume before anything is done with one.
func (c chooser) locate(a *app, all *census, ids []string) (found []located, err error) {
	for _, text := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		id := berth.VolumeID(text)
		m, err := c.choose(a, all, id)
		if err != nil {
			return nil, err
		}
		found = append(found, located{id, m})
	}
	return found, nil
}

func (c chooser) choose(a *app, all *census, id berth.VolumeID) (cluster.Machine, error) {
	node, holders := c.node, all.Holders(id)
	switch {
	case len(holders) == 0:
		return cluster.Machine{}, operation.NotFound(id)
	case node == "" && len(holders) == 1:
		return holders[0], nil
	case node == "":
		var err error
		if node, err = c.ask(a, all, id, holders); err != nil {
			return cluster.Machine{}, err
		}
	}
	i := slices.IndexFunc(holders, func(m cluster.Machine) bool { return m.Node.Name == node })
	if i < 0 {
		return cluster.Machine{}, fmt.Errorf("%s is not on node %q; see kubectl berth volumes", id, node)
	}
	return holders[i], nil
}

// ask shows every copy of a volume, and returns the node that is meant.
func (c chooser) ask(a *app, all *census, id berth.VolumeID, holders []cluster.Machine) (string, error) {
	a.printf("%s is on more than one node, so its disk was copied or moved:\n", id)
	rows := slices.DeleteFunc(all.volumeRows(), func(r volumeRow) bool { return r.ID != id })
	if err := show(a, "", rows, volumeColumns, ""); err != nil {
		return "", err
	}
	near := slices.DeleteFunc(slices.Clone(holders), func(m cluster.Machine) bool { return !m.InReach(id) })
	if c.inReach && len(near) == 1 {
		a.printf("Only the one on %s is in reach, and that is used.\n", near[0].Node.Name)
		return near[0].Node.Name, nil
	}
	if a.yes {
		return "", errors.New("say which is meant with --node")
	}
	a.printf("Which node's is meant? ")
	node := a.readLine()
	if node == "" {
		a.warnf("Nothing was changed. Name a node, or pass --node.")
		return "", errNo
	}
	return node, nil
}

package model

import (
	"berth.dev/berth/internal/core/snapshots"
)

// noteRollback bounds the snapshots that were asked for before a rollback was. They are to keep what it replaces.
func (w *world) noteRollback(back wish, version int) {
	for _, s := range w.snapshots.items {
		if wish := w.wishes.copies[s.Name]; wish.claim == back.claim && wish.askedAt < back.askedAt && wish.before == 0 {
			wish.before = version
			w.wishes.copies[s.Name] = wish
		}
	}
}

// checkCopy follows each clone, snapshot and rollback that is handed to whoever asked for it.
func (w *world) checkCopy(name string, f *folder) {
	wish := w.wishes.copies[name]
	switch snapshot := w.wishes.copies[wish.snapshot]; {
	case !f.whole() || f.instant == 0:
		w.violate("true copy: %s is given a copy that was never finished", name)
		return
	case wish.snapshot != "" && (!snapshot.granted || f.version != snapshot.version):
		w.violate("true copy: %s has version %d, and snapshot %s has %d", name, f.version, wish.snapshot, snapshot.version)
	case wish.before > 0 && f.version >= wish.before:
		w.violate("true copy: %s has the data from after a rollback that was asked for later", name)
	case wish.snapshot == "" && (f.copyOf != wish.claim || f.version < wish.version):
		w.violate("true copy: %s has version %d of %s, and asked for %d or later of %s",
			name, f.version, f.copyOf, wish.version, wish.claim)
	}
	group := wish.group
	if f.snapshot == nil {
		// A pod's clones are of one instant only with those whose sources are on the same node.
		group += "@" + f.sealedOn
	}
	if first := w.wishes.copies[group]; wish.group != "" {
		if first.instant != 0 && first.instant != f.instant {
			w.violate("true copy: %s is not of one instant with the others of %s", name, wish.group)
		}
		first.instant = f.instant
		w.wishes.copies[group] = first
	}
	wish = w.wishes.copies[name]
	wish.granted, wish.version = true, f.version
	w.wishes.copies[name] = wish
}

func (w *world) checkSnapshot(c *snapshots.Content) {
	if name := c.Spec.VolumeSnapshotRef.Name; !w.wishes.copies[name].granted {
		w.checkCopy(name, w.folder(snapshots.Handle(c)))
		w.seen["a complete snapshot"] = true
	}
}

package volumes

import (
	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/bytesize"
)

// CopyAllowance is what a copy may take beyond its reservation for all but its files' contents. With it, a
// volume that is full to the last byte still fits one of its own size.
const CopyAllowance = bytesize.Mi

// Layout is how a filesystem stores what is not a file's content.
type Layout int

const (
	// Blocks gives each folder a block, and has all of its inodes set aside from the start, as ext4 does.
	Blocks Layout = iota
	// Packed keeps a small folder in its inode, and takes room for each new inode, as XFS does.
	Packed
)

// LayoutOf takes a filesystem's type. For one that it does not know, it assumes the costlier folders.
func LayoutOf(filesystem string) Layout {
	switch filesystem {
	case "xfs", "btrfs", "zfs", "bcachefs":
		return Packed
	default:
		return Blocks
	}
}

// FootprintOn is a volume's footprint on a filesystem of some type.
func FootprintOn(f berth.Footprint, filesystem string) int64 {
	if LayoutOf(filesystem) == Packed {
		return f.PackedBytes
	}
	return f.BlockBytes
}

const (
	block = 4 * bytesize.Ki
	inode = 512
	// inInode is the longest listing, or target of a link, that a Packed filesystem is sure to keep in the inode.
	inInode = 256
	// fastLink is the longest target of a link that ext4 keeps there.
	fastLink = 59
	// perName is what a name takes in its folder beyond its bytes, and perIndexed in the copier's index.
	perName    = 20
	perIndexed = 32
)

// WholeBlocks rounds up to those.
func WholeBlocks(bytes int64) int64 { return (bytes + block - 1) / block * block }

// Checksums is what the copier's index takes for some data. It has two versions during a pass.
func Checksums(data int64) int64 { return data / 1024 }

// Entry is what a name takes that no file's or folder's blocks show: an inode, and its place in that index.
func (l Layout) Entry(name string) int64 {
	indexed := 2 * int64(len(name)+perIndexed)
	if l == Packed {
		return indexed + inode
	}
	return indexed
}

// Tally works out what a copy of a tree takes, which is walked depth first. That can be far more than the files
// take where they are: a filesystem may compress them, or keep small folders in their inodes.
type Tally struct {
	data int64
	// overhead is all else, by layout.
	overhead [2]int64
	// listings has the length of each open folder's names so far, the innermost last.
	listings []int64
}

// Name counts any entry of the open folder.
func (t *Tally) Name(name string) {
	t.overhead[Blocks] += Blocks.Entry(name)
	t.overhead[Packed] += Packed.Entry(name)
	if open := len(t.listings); open > 0 {
		t.listings[open-1] += int64(len(name) + perName)
	}
}

// File counts a file's content, uncompressed and without its holes.
func (t *Tally) File(bytes int64) { t.data += WholeBlocks(bytes) }

// Link counts a symbolic link whose target has some length.
func (t *Tally) Link(length int64) {
	if length > fastLink {
		t.overhead[Blocks] += block
	}
	if length > inInode {
		t.overhead[Packed] += block
	}
}

// Enter opens a folder.
func (t *Tally) Enter() { t.listings = append(t.listings, 0) }

// Leave counts the open folder.
func (t *Tally) Leave() {
	last := len(t.listings) - 1
	listing := t.listings[last]
	t.listings = t.listings[:last]
	// A folder's blocks are split when they are full, and so may be half empty.
	blocks := WholeBlocks(2 * listing)
	t.overhead[Blocks] += max(blocks, block)
	if listing > inInode {
		t.overhead[Packed] += blocks
	}
}

// Total leaves every folder, and gives the reservations that a copy needs.
func (t *Tally) Total() berth.Footprint {
	for len(t.listings) > 0 {
		t.Leave()
	}
	on := func(l Layout) int64 {
		// The other half of the allowance is for what this reckoning misses.
		return t.data + max(0, t.overhead[l]+Checksums(t.data)-CopyAllowance/2)
	}
	return berth.Footprint{BlockBytes: on(Blocks), PackedBytes: on(Packed)}
}

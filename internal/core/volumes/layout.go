package volumes

import "path"

// The places on a disk that both the agent and PersistentVolumes refer to.
const (
	// Folder is the one folder on a disk that Berth writes in.
	Folder = ".berth"
	// Dir holds a folder for each volume, named by its ID.
	Dir = Folder + "/volumes"
	// Data is the directory in a volume's folder that the pod sees.
	Data = "data"
	// Home is where Root disks go unless their rule gives a path.
	Home = "/var/lib/berth"
)

// DataPath is a volume's data directory on the node. It lies inside the disk, so it is absent
// whenever the disk is, and the kubelet then refuses to start the pod.
func DataPath(disk, volumeID string) string { return path.Join(disk, Dir, volumeID, Data) }

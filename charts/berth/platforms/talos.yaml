agent:
  # User volumes are mounted here, and the kubelet sees them.
  hostFolders: [/var/mnt]

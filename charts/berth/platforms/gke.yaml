priorityQuota:
  enabled: true
agent:
  # Local SSDs are mounted here. The rest of /mnt is read-only.
  hostFolders: [/var/lib/berth, /mnt/disks]

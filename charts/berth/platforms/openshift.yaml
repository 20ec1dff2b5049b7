openshift:
  enabled: true
agent:
  seLinuxOptions: {type: spc_t}
  volumeSELinuxLabel: system_u:object_r:container_file_t:s0
  # /mnt is a link to this.
  hostFolders: [/var/lib/berth, /var/mnt]

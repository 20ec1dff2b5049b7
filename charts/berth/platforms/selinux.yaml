agent:
  seLinuxOptions: {type: spc_t}
  volumeSELinuxLabel: system_u:object_r:container_file_t:s0

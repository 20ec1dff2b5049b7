StorageClass: {FromFile: class.yaml}
SnapshotClass: {FromName: true}
DriverInfo:
  Name: local.berth.dev
  SupportedSizeRange: {Min: 1Mi, Max: 16Gi}
  SupportedFsType: {"": {}}
  TopologyKeys: [kubernetes.io/hostname]
  StressTestOptions: {NumPods: 5, NumRestarts: 3}
  VolumeSnapshotStressTestOptions: {NumPods: 3, NumSnapshots: 3}
  Capabilities:
    persistence: true
    fsGroup: true
    exec: true
    multipods: true
    singleNodeVolume: true
    topology: true
    capacity: true
    readWriteOncePod: true
    controllerExpansion: true
    onlineExpansion: true
    offlineExpansion: true
    pvcDataSource: true
    snapshotDataSource: true
    FSResizeFromSourceNotSupported: true
Timeouts: {ClaimProvision: 1m}

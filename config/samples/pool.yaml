apiVersion: berth.dev/v1alpha1
kind: DiskPool
metadata: {name: local}
spec:
  disks:
    - {name: root, type: Root, maxCapacity: 1Gi}
    - {name: hdd, type: Path, path: "/mnt/data*", labels: {media: hdd}}
    - {name: nvme, type: Mount, path: "/mnt/nvme*", labels: {media: ssd}}

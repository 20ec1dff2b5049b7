apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  # The agent mounts host folders, which no stricter profile allows.
  labels: {pod-security.kubernetes.io/enforce: privileged}
